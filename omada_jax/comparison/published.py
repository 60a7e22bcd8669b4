"""The sources' tables: what to run for each, and the values that they print."""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Part:
    """One comparison. `values` gives each method's published figures, in the order of `metrics`."""

    config: str
    overrides: Mapping[str, str]
    metrics: tuple[str, ...]
    values: Mapping[str, tuple[float, ...]]

    def published(self) -> dict[str, dict[str, float]]:
        return {row: dict(zip(self.metrics, v, strict=True)) for row, v in self.values.items()}


_OMADA_METRICS = ("ace", "accuracy", "ood_auroc", "ood_mean_confidence")
_SLIDE_METRICS = ("accuracy", "ece", "shift_accuracy", "shift_ece")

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
}

# OMADA's introduction: on CIFAR-100, its calibration error is "up to" this many times lower than
# that of each of these. The errors themselves are only drawn, in its Figures 3 and 5.
HEADLINE = {"base": 9.8, "mixup": 5.9, "base, scaled": 3.0}
