"""How much choosing the photos saves, and whether the promise of such labels holds.

    python -m experiments.labelling accuracy SET...
    python -m experiments.labelling promises SET...

A set has the folders train/CLASS and test/CLASS, whose names stand in for the person who labels.
The batches, the outlook, the head and the decision are the package's own. To be quick, the head
has no patch scores, here and for the random labels alike.
"""

import argparse
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import special

from omada_jax.classifier import kernel
from omada_jax.classifier.propagation import MOST_UNLABELLED
from omada_jax.config import load_config
from omada_jax.config.defaults import freeze
from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.splits.made_splits import TESTED_SHARE
from omada_jax.decision import fitting
from omada_jax.decision.request import make_request
from omada_jax.labelling.adviser import Adviser
from omada_jax.labelling.choosing import Points
from omada_jax.labelling.features import FeatureStore, points_of
from omada_jax.labelling.label_file import Entry
from omada_jax.labelling.photos import Photo, Photos, photo_named

BUDGETS, BATCH, RISK = (100, 200, 400), 25, 0.1


@dataclasses.dataclass
class Trial:
    """One folder to label. `others` are sets of new photos, as rows of `everyone`."""

    photos: list[Photo]
    pool: Points
    everyone: Points
    classes: list[str]
    others: list[np.ndarray]

    @property
    def truth(self) -> np.ndarray:
        return np.array([self.classes.index(Path(p).parent.name) for p in self.everyone.row_of])

    def batches(self, most: int) -> Iterator[tuple[list[Entry], Adviser]]:
        entries: dict[str, Entry] = {}
        adviser = Adviser(self.pool, ())
        while len(entries) < most:
            waiting = [photo for photo in self.photos if photo.path not in entries]
            for photo, origin in ((s.photo, s.origin) for s in adviser.batch(waiting, BATCH, bool)):
                entries[photo.path] = Entry(photo.path, Path(photo.path).parent.name, origin)
            yield [*entries.values()], (adviser := Adviser(self.pool, entries.values()))

    def fitted(
        self, entries: list[Entry], with_unlabelled: bool, together: np.ndarray | None = None
    ) -> tuple[kernel.Fit, np.ndarray, list[np.ndarray]]:
        """The head, its labels, and its logits for each of the `others`."""
        row_of, groups, given = *self.everyone, {entry.path for entry in entries}
        rows = np.array([row_of[entry.path] for entry in entries])
        rest = [row_of[p.path] for p in self.photos if p.path not in given]
        rest = rest[: MOST_UNLABELLED * with_unlabelled]
        fit = kernel.fit(
            [own[rows].__getitem__ for own in groups],
            labels := self.truth[rows],
            rows,
            len(self.classes),
            len(rows) + len(rest),
            together=together,
            unlabelled=[own[rest] for own in groups] if rest else (),
        )

        def logits(new: np.ndarray) -> np.ndarray:
            return fit.params["bias"] + sum(
                np.exp(own[new] @ fit.params[f"landmarks{n}"] - 1) @ fit.params[f"weights{n}"]
                for n, own in enumerate(groups)
            )

        return fit, labels, list(map(logits, self.others))


def trials(folder: Path, seeds: int, set_aside: float = 0) -> Iterator[Trial]:
    """The `others` are the test photos, and a share of the training folder that is set aside."""
    train, test = Photos(folder / "train"), Photos(folder / "test")
    store = FeatureStore(freeze(load_config("photos")), train.depth)
    list(store.add([photo.path for photo in [*train.all, *test.all]]))
    everyone = store.points()
    classes = sorted({Path(path).parent.name for path in everyone.row_of})
    for seed in range(seeds):
        photos = sorted(photo_named(photo.name, photo.path, seed) for photo in train.all)
        photos, aside = photos[: (end := round(len(photos) * (1 - set_aside)))], photos[end:]
        known = {photo.path: store.known[photo.path] for photo in photos}
        others = [
            np.array([everyone.row_of[p.path] for p in own]) for own in (test.all, aside) if own
        ]
        pool = points_of(known, [own.shape[1] for own in everyone.groups])
        yield Trial(photos, pool, everyone, classes, others)


def trained_on(entries: list[Entry]) -> list[int]:
    """The entries that a run does not keep back as its test split."""
    random = [n for n, entry in enumerate(entries) if entry.origin == LabelOrigin.RANDOM]
    tested = np.random.default_rng(0).permutation(random)[: -int(-TESTED_SHARE * len(random) // 1)]
    return [n for n in range(len(entries)) if n not in tested]


def accuracy(folder: Path, seeds: int) -> None:
    """All of the random labels train, though a run would keep a fifth of them back."""
    found: dict[str, dict[int, list[float]]] = {}
    for trial in trials(folder, seeds):
        ours = {len(entries): entries for entries, _ in trial.batches(BUDGETS[-1])}
        random = [Entry(photo.path, "") for photo in trial.photos]
        for budget in BUDGETS:
            chosen = [ours[budget][n] for n in trained_on(ours[budget])]
            for name, entries, with_unlabelled in (
                ("as many at random", random[:budget], False),
                ("twice as many at random", random[: 2 * budget], False),
                ("twice as many, and unlabelled", random[: 2 * budget], True),
                ("suggested", chosen, False),
                ("suggested, and unlabelled", chosen, True),
            ):
                (logits,) = trial.fitted(entries, with_unlabelled)[2]
                right = logits.argmax(axis=1) == trial.truth[trial.others[0]]
                found.setdefault(name, {}).setdefault(budget, []).append(100 * right.mean())
    for name, by_budget in found.items():
        cells = (f"{np.mean(own):.1f} ± {np.std(own, ddof=1):.1f}" for own in by_budget.values())
        print(f"| {folder.name} | {name} | {' | '.join(cells)} |", flush=True)


def promises(folder: Path, seeds: int, targets: list[float], most: int) -> None:
    """After 400 labels, and at the first batch after which the page says that the target is met."""
    found: dict[tuple[float, str], list[list[float]]] = {}
    for trial in trials(folder, seeds, set_aside=0.3):
        waiting = list(targets)
        for entries, adviser in trial.batches(most):
            met = [target for target in waiting if adviser.outlook(target, RISK).is_ready]
            waiting = [target for target in waiting if target not in met]
            stops = [(target, "first ready") for target in met]
            stops += [(target, "400 labels") for target in targets if len(entries) == 400]
            if stops:
                kept = trained_on(entries)
                together = None if adviser.together is None else adviser.together[kept]
                outcomes = _outcomes(trial, [entries[n] for n in kept], together, stops)
                for stop, outcome in zip(stops, outcomes, strict=True):
                    found.setdefault(stop, []).append([len(entries), *outcome])
            if not waiting and len(entries) >= 400:
                break
    print("| Set | Target | Stop | Runs | Labels | Promised | Answered % | Wrong % | Broken |")
    for (target, when), runs in sorted(found.items()):
        labels, made, answered, on_test, wrong = np.array(runs).T
        cells = [folder.name, target, when, len(runs), f"{np.median(labels):.0f}", int(made.sum())]
        cells += [
            f"{100 * own[made > 0].sum() / max(made.sum(), 1):.1f}" for own in (answered, wrong)
        ]
        cells += [f"{np.sum(wrong > target)}; on the test folder {np.sum(on_test > target)}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _outcomes(
    trial: Trial, entries: list[Entry], together: np.ndarray | None, stops: list[tuple[float, str]]
) -> Iterator[list[float]]:
    """Whether it promises, the share that it answers, and its errors on each set of new photos."""
    fit, labels, logits = trial.fitted(entries, True, together)
    random = np.array([entry.origin == LabelOrigin.RANDOM for entry in entries])
    for target, _ in stops:
        decision = fitting.fit(
            special.log_softmax(fit.held_out[random].astype(float), axis=1),
            labels[random],
            make_request(trial.classes, target_error=target, risk=RISK),
            groups=None if together is None else together[random],
        )
        errors = []
        for own, rows in zip(logits, trial.others, strict=True):
            answers = decision.on_calibrated(decision.calibrator(special.log_softmax(own, 1)), None)
            wrong = (answers.labels != trial.truth[rows])[answers.accepted]
            errors.append(wrong.sum() / max(len(wrong), 1))
        yield [decision.promises[0].made, answers.accepted.mean(), *errors]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("accuracy", "promises"))
    parser.add_argument("sets", type=Path, nargs="+", metavar="SET")
    parser.add_argument("--seeds", type=int, help="default: 5 for accuracy, and 30 for promises")
    parser.add_argument("--targets", type=float, nargs="+", default=[0.05, 0.1])
    parser.add_argument("--most", type=int, default=600, help="labels, for promises")
    options = parser.parse_args()
    for folder in options.sets:
        if options.study == "accuracy":
            accuracy(folder, options.seeds or 5)
        else:
            promises(folder, options.seeds or 30, options.targets, options.most)


if __name__ == "__main__":
    main()
