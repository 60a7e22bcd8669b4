"""The sources' figures: what each shows, and the rows that it takes. They print no values."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

DATA_SETS = ("cifar10", "cifar100", "svhn", "mnist")
NETWORKS = ("densenet", "wrn", "vgg", "resnext")
# The choices that all rows of one comparison share. Its first row is then a fair baseline.
SETUPS = {
    "": "",
    "std_aug": "std_aug=true",
    "slides": "recipe=camixup",
    "slides-batch": "recipe=camixup,ensemble=batch",
    "slides-dropout": "recipe=camixup,ensemble=dropout",
    "slides-deep": "recipe=camixup,ensemble=deep",
}
# Without these, the pictures could not be told from Figure 3's.
SUBTITLES = {"4": ", with crop and flip", "A3": ", with crop and flip", "A5": ", last epoch"}
# These kinds of panel are files in the `figures` folder of an OMADA run.
OF_A_RUN = ("attack_paths", "attack_map")


class Series(NamedTuple):
    """`row` is as in `--methods`. `variant` makes its name for a metric, as "{}_scaled" does."""

    row: str
    setup: str = ""
    variant: str = "{}"


class Panel(NamedTuple):
    """`kind` is a metric, a kind of curve or one of `OF_A_RUN`. `letter` is the source's."""

    data: str
    kind: str
    letter: str = ""


@dataclasses.dataclass(frozen=True)
class PublishedFigure:
    """`series` go by group, then by label. With no `networks`, it does not show a classifier."""

    title: str
    shows: str
    panels: tuple[Panel, ...]
    networks: tuple[str, ...]
    series: Mapping[str, Mapping[str, Series]]


def _panels(text: str) -> tuple[Panel, ...]:
    return tuple(Panel(*panel.split()) for panel in text.split(", "))


def _rows(names: str, setup: str = "", variant: str = "{}") -> dict[str, Series]:
    return {name: Series(name, setup, variant) for name in names.split()}


def _omada(
    number: str, shows: str, panels: str, networks: tuple[str, ...], series: Mapping[str, Series]
) -> tuple[str, PublishedFigure]:
    title = f"OMADA, Figure {number}"
    return number, PublishedFigure(title, shows, _panels(panels), networks, {"": series})


def _slides(
    name: str, title: str, shows: str, panels: str, series: Mapping[str, Mapping[str, Series]]
) -> tuple[str, PublishedFigure]:
    return name, PublishedFigure(f"CAMixup, {title}", shows, _panels(panels), ("wrn",), series)


_RIVALS = "std_aug mixup manifold_mixup label_smoothing ceda omada"
_PLAIN, _CROPPED = _rows(f"base {_RIVALS}"), _rows(_RIVALS, "std_aug")
_WITH_SE, _TWO = _rows(f"base {_RIVALS} omada_se"), NETWORKS[:2]
_SCALED = {f"{name}, scaled": Series(name, variant="{}_scaled") for name in ("base", "omada")}
_ENSEMBLES = {
    "BatchEnsemble": "slides-batch",
    "MC-dropout": "slides-dropout",
    "Deep ensemble": "slides-deep",
}
_ON_BOTH = "cifar10 accuracy, cifar100 accuracy, cifar10 ece, cifar100 ece"

FIGURES = dict(
    [
        _omada("1", "Attack paths, beside Mixup's.", "mnist attack_paths", (), _rows("omada")),
        _omada(
            "3",
            "Calibration and accuracy, by network.",
            "cifar10 ace a, cifar10 accuracy b, cifar100 ace c, svhn ace d",
            NETWORKS,
            _PLAIN,
        ),
        _omada(
            "4",
            "Calibration when every method also crops and flips.",
            "cifar10 ace a, cifar100 ace b",
            NETWORKS,
            _CROPPED,
        ),
        _omada(
            "5",
            "Calibration before and after temperature scaling.",
            "cifar10 ace, cifar100 ace",
            NETWORKS,
            dict(sorted((_rows("base omada") | _SCALED).items())),
        ),
        _omada("6", "Out-of-distribution detection.", "cifar10 ood_auroc", _TWO, _WITH_SE),
        _omada("A1", "Several paths on one map.", "mnist attack_map", (), _rows("omada")),
        _omada("A2", "Accuracy.", "cifar100 accuracy a, svhn accuracy b", NETWORKS, _PLAIN),
        _omada(
            "A3",
            "Accuracy when every method also crops and flips.",
            "cifar10 accuracy a, cifar100 accuracy b",
            NETWORKS,
            _CROPPED,
        ),
        _omada(
            "A4",
            "The sparsification error, and the mean confidence on out-of-distribution images.",
            "cifar10 sparsification_error a, cifar10 ood_mean_confidence b",
            _TWO,
            _WITH_SE,
        ),
        _omada(
            "A5",
            "Calibration with the last epoch's weights.",
            "cifar10 ace",
            NETWORKS,
            _rows(f"base {_RIVALS}", variant="{}_last"),
        ),
        _omada(
            "A6",
            "Deep ensembles and MC-dropout, beside single networks.",
            "cifar10 ace a, cifar10 ood_auroc b",
            _TWO,
            {
                "base": Series("base"),
                "base, ensemble": Series("base+ensemble=deep"),
                "dropout, one pass": Series("base+ensemble=dropout", variant="{}_one_pass"),
                "MC-dropout": Series("base+ensemble=dropout"),
                "omada": Series("omada"),
                "omada, ensemble": Series("omada+ensemble=deep"),
                "omada_se": Series("omada_se"),
            },
        ),
        _omada(
            "A7",
            "Whether the temperature with the least NLL also has the least ACE.",
            "cifar100 temperature",
            ("wrn",),
            _rows("omada"),
        ),
        (
            "headline",
            PublishedFigure(
                "OMADA, the headline",
                "How many times lower OMADA's calibration error is than its rivals'.",
                _panels("cifar100 ace"),
                NETWORKS,
                {
                    "": _rows("base mixup")
                    | {"base, scaled": _SCALED["base, scaled"]}
                    | _rows("omada")
                },
            ),
        ),
        _slides(
            "S1",
            "Figure 1",
            "Ensembles with and without Mixup, beside the mean of their members without it.",
            _ON_BOTH,
            {
                name: _rows("std_aug mixup", setup)
                | {"std_aug, members": Series("std_aug", setup, "member_{}")}
                for name, setup in _ENSEMBLES.items()
            },
        ),
        _slides(
            "S2",
            "Figure 2",
            "How Mixup and an ensemble each lower the confidence.",
            "cifar100 reliability",
            {
                "": {
                    f"{row}, {kind}": Series(row, setup)
                    for kind, setup in (("single", "slides"), ("BatchEnsemble", "slides-batch"))
                    for row in ("std_aug", "mixup")
                }
            },
        ),
        _slides(
            "S4",
            "the method",
            "Which classes are overconfident. The slides give this picture no number.",
            "cifar10 class_gap",
            {"BatchEnsemble": _rows("std_aug mixup camixup", "slides-batch")},
        ),
        _slides(
            "S5",
            "Figure 5",
            "Ensembles with CAMixup, with Mixup and with neither.",
            _ON_BOTH,
            {name: _rows("std_aug mixup camixup", setup) for name, setup in _ENSEMBLES.items()},
        ),
        _slides(
            "S7",
            "Figure 7",
            "A BatchEnsemble on corrupted images.",
            "cifar10 severity, cifar100 severity",
            {
                "BatchEnsemble": _rows(
                    "std_aug mixup camixup augmix augmixup augcamixup", "slides-batch"
                )
            },
        ),
    ]
)
