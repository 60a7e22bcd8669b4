"""Every table of docs/results.md, as rows of `omada compare`.

Settings that were tuned are looked up in the kept validation figures, so no test image has a say.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

from omada_jax.comparison.entries import Job, jobs_for
from omada_jax.comparison.finished import Finished
from omada_jax.comparison.ledger import Ledger
from omada_jax.storage import files

CONFIG = "small"
COSTS = Path(__file__).with_name("costs.json")
_TAUGHT = "omada_se+attack.teachers=1"
_SELDOM = "+train.validate_every=20"  # It changes no weight, and saves time.
_PUBLISHED_PATHS = "+attack.steps=1000+attack.samples_per_path=1+attack.paths_per_image=4"
_AIMS = {"at classes": 0.0, "half at boundaries": 0.5}
_DEEP = "+ensemble=deep+recipe=camixup+std_aug=false"
_DISTILLED = "+ensemble=distilled+ensemble.size=3"
_BRIEF, _UNSHIFTED = "+train.epochs=12", "+shift.source="
# Beside the baseline's weight decay, each rival tries its own default and this one other setting.
_RIVALS = {
    "RegMixup": ("regmixup", "augment.regmixup=1"),
    "Focal loss": ("focal", "train.focal_gamma=1+train.focal_hard_gamma=1"),
    "SWAG": ("swag", "uncertainty.swag_rate=0.02"),
    "Laplace": ("laplace", "evaluation.laplace_prior=1000"),
    "SNGP": ("sngp", "uncertainty.sngp_amplitude=0.125"),
    "MIMO": ("mimo", "uncertainty.mimo_size=2+uncertainty.mimo_shared=0.6"),
}


@dataclasses.dataclass(frozen=True)
class Data:
    name: str
    title: str
    source: str
    train_examples: int
    is_scarce: bool = False
    flips: bool = True
    near: str = "mnist.npz"
    far: str = "cifar100.npz"

    @property
    def ledger(self) -> Ledger:
        return Ledger(files.absolute(Path(__file__).parent / "figures" / self.name))

    def overrides(self, folder: Path = Path(), has_sets: bool = False) -> dict[str, str]:
        """If it `has_sets`, a run is scored on a near and a far set, and on fewer corruptions."""
        usual = {
            "data.source": str(folder / self.source),
            "data.train_examples": str(self.train_examples),
            "data.ood_source": str(folder / "cifar100.npz"),
            "shift.source": "" if self.is_scarce else "computed",
            "shift.examples": "250",
            "evaluation.bootstrap": "0",
            "train.checkpoint": "last",
            "augment.flip": str(self.flips),
        }
        sets = f"near={folder / self.near},far={folder / self.far}"
        other = {"data.ood_sets": sets, "data.ood_source": "", "shift.examples": "100"}
        return usual | other if has_sets else usual

    @functools.cache  # noqa: B019 - The instances last as long as the module.
    def jobs(self, row: str, seeds: int, has_sets: bool = False) -> list[Job]:
        return jobs_for(CONFIG, self.overrides(has_sets=has_sets), [row], seeds)[row]

    def jobs_of(self, table: "Table") -> list[Job]:
        rows = table.rows.values()
        return [job for row in rows for job in self.jobs(row, table.seeds, table.has_sets)]

    def read(
        self, row: str, seeds: int, split: str, has_sets: bool = False
    ) -> list[Finished] | None:
        """None until the row has all its seeds."""
        jobs = self.jobs(row, seeds, has_sets)
        if not all(map(self.ledger.holds, jobs)):
            return None
        return [self.ledger.read(job, split) for job in jobs]

    def is_begun(self, table: "Table") -> bool:
        """Whether any of the table's runs is kept. Runs on different splits are refused."""
        splits = {each for job in self.jobs_of(table) for each in self.ledger.trained_on(job)}
        if len(splits) > 1:
            raise SystemExit(
                f"The kept runs of the table {table.name!r} were trained on different splits of "
                f"{self.title}. Remove the odd ones from {self.ledger.folder}, and run again."
            )
        return bool(splits)


DATA = (
    Data("fashion", "Fashion-MNIST", "fashion-mnist", 5000),
    Data("cifar", "CIFAR-10", "cifar10.npz", 10_000, near="cifar100.npz", far="mnist.npz"),
    # These titles count the labelled validation images too.
    Data("mnist500", "MNIST, 500 + 1,000", "mnist.npz", 500, is_scarce=True, flips=False),
    Data("fashion500", "Fashion-MNIST, 500 + 1,000", "fashion-mnist", 500, is_scarce=True),
)


@dataclasses.dataclass(frozen=True)
class Table:
    """`rows` maps labels to rows of a comparison. The first is the baseline."""

    name: str
    rows: Mapping[str, str]
    seeds: int = 3
    split: str = "test"
    untuned: tuple[str, ...] = ()  # Labels whose rows are not known yet.
    has_sets: bool = False


def _search(name: str, rows: Mapping[str, str]) -> Table:
    return Table(name, rows, seeds=1, split="validation")


def _best(data: Data, rows: Sequence[str]) -> str | None:
    """The row with the lowest validation NLL after scaling, once all have run."""
    runs = [data.read(row, 1, "validation") for row in rows]
    losses = [found[0].figures["nll_scaled"] for found in runs if found]
    return rows[losses.index(min(losses))] if len(losses) == len(rows) else None


def _headline(data: Data, crop: bool) -> Iterator[Table]:
    name, plain = ("crop", "std_aug") if crop else ("no-crop", "base")
    grid = product((30, 60), (0.001, 0.002)) if crop else product((30,), (0.002, 0.005, 0.01))
    baselines = {
        f"{epochs} epochs, weight decay {decay}": (
            f"{plain}+train.epochs={epochs}+train.weight_decay={decay}"
        )
        for epochs, decay in grid
    }
    yield _search(f"{name}-baseline", baselines)
    if not (baseline := _best(data, list(baselines.values()))):
        return

    tuned = f"{baseline.removeprefix(plain)}+std_aug={crop}"
    mixups = {f"Mixup, α = {a}": f"mixup{tuned}+mixup.alpha={a}" for a in (0.1, 0.4)}
    smoothings = {
        f"Smoothing, ε = {e}": f"label_smoothing{tuned}+smoothing.epsilon={e}" for e in (0.02, 0.1)
    }
    yield _search(f"{name}-rivals", mixups | smoothings)
    ours = "recommended" if crop else "recommended+std_aug=false+train.epochs=30"
    rows = {
        "Baseline": baseline,
        "Mixup": _best(data, list(mixups.values())),
        "Smoothing": _best(data, list(smoothings.values())),
        "`recommended`": ours,
    }
    untuned = tuple(label for label, row in rows.items() if not row)
    yield Table(name, {label: row for label, row in rows.items() if row}, untuned=untuned)
    if crop:
        five = f"{baseline}+ensemble=deep"
        rivals = {"Baseline": baseline, "`recommended`": ours, "Five baselines": five}
        rivals["`recommended`, distilled"] = ours + _DISTILLED + _SELDOM
        yield Table("five", rivals, seeds=1)
        # The baseline again, since the rows above have another CIFAR-10 split than these.
        again = {"Baseline": baseline + _SELDOM}
        yield Table("plus", _with_plus(baseline, "+attack.share_teachers=true") | again)
        yield _search("longer", _beyond_the_grid(data, baseline, [(2, 1)]))


def _scarce(data: Data) -> Iterator[Table]:
    baselines = {
        f"200 epochs, weight decay {decay}": f"std_aug+train.epochs=200+train.weight_decay={decay}"
        for decay in (0.005, 0.01, 0.02)
    }
    yield _search("scarce-baseline", baselines)
    if baseline := _best(data, list(baselines.values())):
        baseline += _SELDOM
        yield _search("scarce-beyond", _beyond_the_grid(data, baseline, [(1, 2), (2, 0.5), (2, 1)]))
        five = {"Five baselines": f"{baseline}+ensemble=deep"}
        yield Table("scarce", _with_plus(baseline) | five)
        others = {
            "Baseline": baseline,
            "`omada_plus`": _with_plus(baseline)["`omada_plus`"],
            "and 3% noise": _with_plus(baseline, "+augment.noise_share=0.03")["`omada_plus`"],
            "Baseline with the warp": f"{baseline}+augment.warp=0.8",
            "Muon and CutMix": f"recommended+recommended.few_images=0+train.epochs=200{_SELDOM}",
        }
        yield Table("scarce-others", others, seeds=1)


def _beyond_the_grid(
    data: Data, baseline: str, factors: Sequence[tuple[int, float]]
) -> dict[str, str]:
    """The baseline, and then with its epochs and its weight decay multiplied by each pair."""
    train = data.jobs(baseline, 1)[0].config.train
    tried = [(train.epochs * e, train.weight_decay * d) for e, d in [(1, 1), *factors]]
    return {
        f"{epochs} epochs, weight decay {decay}": (
            f"std_aug+train.epochs={epochs}+train.weight_decay={decay}{_SELDOM}"
        )
        for epochs, decay in tried
    }


def _with_plus(baseline: str, options: str = "") -> dict[str, str]:
    """`omada_plus` takes the baseline's settings, and is not tuned further."""
    ours = f"omada_plus{baseline.removeprefix('std_aug')}+std_aug=true{options}"
    return {
        "Baseline": baseline,
        "`omada_plus`": ours,
        "Its control": f"{ours}+attack.images=blend",
    }


def _rivals(data: Data) -> Iterator[Table]:
    """Every method tries two settings on the first data set, which is the cheaper one."""
    tuner = DATA[0]

    def searched(name: str, pairs: Mapping[str, Sequence[str]]) -> Iterator[Table]:
        rows = [row + _UNSHIFTED for pair in pairs.values() for row in pair]
        if data == tuner:
            yield _search(name, {f"`{row.removesuffix(_UNSHIFTED)}`": row for row in rows})

    def best(pair: Sequence[str]) -> str:
        return (_best(tuner, [row + _UNSHIFTED for row in pair]) or "").removesuffix(_UNSHIFTED)

    baselines = [f"std_aug{_BRIEF}+train.weight_decay={decay}" for decay in (0.002, 0.005)]
    yield from searched("rivals-baseline", {"Baseline": baselines})
    if not (baseline := best(baselines)):
        return
    tuned = baseline.removeprefix("std_aug")
    cropped, halved = f"{tuned}+std_aug=true", "+generator.steps=1000"
    plus = f"omada_plus{cropped}+attack.share_teachers=true"
    pairs = {name: (m + tuned, f"{m}{tuned}+{other}") for name, (m, other) in _RIVALS.items()}
    pairs["OMADA"] = (f"omada{cropped}", f"omada_se{cropped}")
    pairs["`omada_plus`"] = (plus, f"{plus}+train.weight_decay_share=1")
    pairs["`recommended`"] = (f"recommended{_BRIEF}", f"recommended{_BRIEF}+train.muon_rate=0.06")
    yield from searched("rivals-settings", pairs)
    chosen = {name: best(pair) for name, pair in pairs.items()}
    if all(chosen.values()):
        chosen["OMADA"] += halved * (data != tuner)
        rows = {"Baseline": baseline, **chosen, "Five baselines": f"{baseline}+ensemble=deep"}
        yield Table("rivals", rows, has_sets=True)
        if data != tuner:  # The table "five" has the first data set's, for longer.
            few = {name: rows[name] for name in ("Baseline", "`recommended`", "Five baselines")}
            few["`recommended`, distilled"] = rows["`recommended`"] + _DISTILLED
            yield Table("distilled", few, seeds=1, has_sets=True)


def _short(rows: Mapping[str, str]) -> dict[str, str]:
    return {label: f"{row}+train.epochs=12" for label, row in rows.items()}


def _papers(_: Data) -> Iterator[Table]:
    singles = "base std_aug label_smoothing mixup manifold_mixup ceda"
    omadas = "omada omada_h omada_u omada_se omada_se_h omada_se_u"
    rows = {f"`{method}`": method for method in f"{singles} {omadas}".split()}
    rows["`omada_se` on blends (the control)"] = "omada_se+attack.images=blend"
    rows["`omada_se` with a teacher"] = _TAUGHT
    rows["the control with a teacher"] = f"{_TAUGHT}+attack.images=blend"
    yield Table("papers", _short(rows))


def _targets(data: Data) -> Iterator[Table]:
    if data.name != "fashion":  # On CIFAR-10 the small generator decodes only blurs.
        return
    rows = {"`base`": "base"}
    for method, (aim, share) in product(("omada", "omada_se"), _AIMS.items()):
        rows[f"`{method}`, {aim}"] = f"{method}{_PUBLISHED_PATHS}+attack.boundary_fraction={share}"
    yield Table("targets", _short(rows))


def _ensembles(data: Data) -> Iterator[Table]:
    rows = {"Deep ensemble of 4": f"base{_DEEP}"}
    # On CIFAR-10, `omada_se` stays so overconfident that the gate has little to mend.
    methods = ["mixup", "camixup", *(["omada_se", "caomada"] if data.name == "fashion" else [])]
    rows |= {f"with `{method}`": method + _DEEP for method in methods}
    if data.name == "cifar":
        rows["with `camixup`, gated on the ensemble"] = f"camixup{_DEEP}+camixup.gate_on=ensemble"
    rows["with `camixup_plus`"] = f"camixup_plus{_DEEP}"
    yield Table("ensembles", _short(rows))
    opened = {
        f"Open for {share}": f"camixup_plus{_DEEP}+camixup.open_for={share}"
        for share in (0.7, 0.75, 0.8)
    }
    yield Table("opening", {"`mixup`": f"mixup{_DEEP}"} | opened, split="validation")
    yield Table("gates", {f"`{method}`": method + _DEEP for method in ("mixup", "camixup_plus")})


def _options(_: Data) -> Iterator[Table]:
    taught, cropped = _TAUGHT, "+generator.crop=2+generator.flip=true"
    rows = {
        "`base`": "base",
        "`omada_se`": "omada_se",
        "and a generator with crop and flip": f"omada_se{cropped}",
        "`omada_se` with a teacher": taught,
        "and pixel blends (the control)": f"{taught}+attack.images=blend",
        "and the decoder's difference": f"{taught}+attack.images=difference",
        "and that generator": taught + cropped,
        "and the gate (`caomada`)": "caomada+attack.teachers=1",
    }
    yield _search("options", _short(rows))


# A study yields its tables one by one, since a later one may depend on an earlier one's figures.
Study = Callable[[Data], Iterator[Table]]


def _on(is_scarce: bool, study: Study) -> Study:
    return lambda data: study(data) if data.is_scarce == is_scarce else iter(())


STUDIES: dict[str, Study] = {
    "rivals": _on(False, _rivals),
    "scarce": _on(True, _scarce),
    "crop": _on(False, lambda data: _headline(data, crop=True)),
    "no-crop": _on(False, lambda data: _headline(data, crop=False)),
    "options": _on(False, _options),
    "papers": _on(False, _papers),
    "targets": _on(False, _targets),
    "ensembles": _on(False, _ensembles),
}
