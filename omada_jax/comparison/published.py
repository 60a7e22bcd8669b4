"""The sources' tables: what to run for each, and the values that they print."""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Part:
    """One comparison. `values` has each row's published figures, if any, in `metrics`' order."""

    config: str
    overrides: Mapping[str, str]
    metrics: tuple[str, ...]
    values: Mapping[str, tuple[float, ...]]

    def published(self) -> dict[str, dict[str, float]]:
        rows = self.values.items()
        return {row: dict(zip(self.metrics, v, strict=True)) for row, v in rows if v}


_OMADA_METRICS = ("ace", "accuracy", "ood_auroc", "ood_mean_confidence")
_SLIDE_METRICS = ("accuracy", "ece", "shift_accuracy", "shift_ece")
_BASELINE_METRICS = ("accuracy", "nll", "ece", "shift_accuracy", "shift_ece")
_MIMO, _FOUR = "mimo+uncertainty.mimo_repeats=4", "std_aug+ensemble=deep"


def _baselines(data: str, shift: str, published: Mapping[str, tuple[float, ...]]) -> Part:
    """The slides' recipe is that of uncertainty-baselines' single network."""
    rows = ["std_aug", "regmixup", "focal", "swag", "laplace", "sngp", _MIMO, "omada"]
    rows += ["omada_plus", "recommended", _FOUR, f"{_FOUR}+ensemble.size=5"]
    overrides = {"shift.source": shift, "data.ood_sets": "usual"}
    values = {row: published.get(row, ()) for row in rows}
    return Part(f"{data}:recipe=camixup", overrides, _BASELINE_METRICS, values)


TABLES: dict[str, dict[str, Part]] = {
    # OMADA's Table 1, with the digits and the last column of its Table A2. Means of five runs.
    "omada": {
        "densenet": Part(
            "cifar10:net=densenet",
            {},
            _OMADA_METRICS,
            {
                "base": (0.0319, 0.92768, 0.9076, 0.7399),
                "omada": (0.0138, 0.9453, 0.9252, 0.6799),
                "omada_h": (0.0058, 0.93652, 0.8913, 0.7045),
                "omada_u": (0.026, 0.9389, 0.9678, 0.3924),
                "omada_se": (0.0273, 0.94988, 0.9741, 0.5552),
                "omada_se_h": (0.0281, 0.94258, 0.9119, 0.7551),
                "omada_se_u": (0.0302, 0.94618, 0.9786, 0.336),
            },
        ),
        "wrn": Part(
            "cifar10:net=wrn",
            {},
            _OMADA_METRICS,
            {
                "base": (0.0341, 0.91596, 0.9022, 0.7221),
                "omada": (0.0208, 0.95772, 0.9243, 0.7442),
                "omada_h": (0.0172, 0.9515, 0.921, 0.7155),
                "omada_u": (0.0274, 0.95446, 0.975, 0.4337),
                "omada_se": (0.0207, 0.96022, 0.9833, 0.5032),
                "omada_se_h": (0.0222, 0.95882, 0.9643, 0.5907),
                "omada_se_u": (0.0231, 0.95248, 0.9346, 0.7391),
            },
        ),
    },
    # The table of the CAMixup slides: a BatchEnsemble of WRN-28-10.
    "camixup": {
        "cifar10": Part(
            "cifar10:ensemble=batch",
            {"shift.source": "tfds:cifar10_corrupted"},
            _SLIDE_METRICS,
            {
                "augmix": (0.9736, 0.0102, 0.8949, 0.026),
                "augmixup": (0.9752, 0.0171, 0.9005, 0.028),
                "augcamixup": (0.9747, 0.0045, 0.8981, 0.024),
            },
        ),
        "cifar100": Part(
            "cifar100:ensemble=batch",
            {"shift.source": "computed"},  # TFDS has no CIFAR-100-C.
            _SLIDE_METRICS,
            {
                "augmix": (0.8357, 0.0296, 0.6712, 0.071),
                "augmixup": (0.8377, 0.0419, 0.6926, 0.048),
                "augcamixup": (0.8374, 0.0235, 0.6871, 0.044),
            },
        ),
    },
    # WRN-28-10, from baselines/cifar/README.md of google/uncertainty-baselines at commit 054e27f.
    "baselines": {
        "cifar10": _baselines(
            "cifar10",
            "tfds:cifar10_corrupted",
            {
                "std_aug": (0.96, 0.159, 0.0231, 0.761, 0.153),
                "sngp": (0.96, 0.134, 0.007, 0.785, 0.078),
                _MIMO: (0.964, 0.123, 0.01, 0.766, 0.112),
                _FOUR: (0.966, 0.114, 0.01, 0.779, 0.087),
            },
        ),
        "cifar100": _baselines(
            "cifar100",
            "computed",
            {
                "std_aug": (0.798, 0.875, 0.0857, 0.5137, 0.239),
                "sngp": (0.802, 0.805, 0.02, 0.546, 0.092),
                _MIMO: (0.82, 0.69, 0.022, 0.537, 0.129),
                _FOUR: (0.827, 0.666, 0.021, 0.541, 0.138),
            },
        ),
    },
}

# OMADA's introduction: on CIFAR-100, its calibration error is "up to" this many times lower than
# that of each of these. The errors themselves are only drawn, in its Figures 3 and 5.
HEADLINE = {"base": 9.8, "mixup": 5.9, "base, scaled": 3.0}
