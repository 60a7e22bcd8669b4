"""What the columns of a predictions CSV mean, from its header alone."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from omada_jax.errors import UserError, unknown_choice

__all__ = ["Columns", "Kind", "find_columns", "looks_like_header", "plain"]

Kind = Literal["logits", "probs"]

# In order of preference, since a file with `true_label` may use `label` for the prediction.
_LABELS = (
    *("true_label", "true_class", "y_true", "ground_truth", "truth", "actual"),
    *("label", "labels", "target", "class", "y"),
)
_NAMES = ("file", "filename", "file_name", "path", "image", "image_id", "id", "name")
_NOT_SCORES = {
    *_LABELS,
    *_NAMES,
    *("", "unnamed:_0", "index", "row", "fold", "split", "correct", "confidence"),
    *("pred", "predicted", "prediction", "predicted_label", "predicted_class", "y_pred"),
}
_PREFIXES: dict[Kind, re.Pattern[str]] = {
    "logits": re.compile(r"logits?(?:[ _.:-]+|(?=\d))(.+)", re.I | re.S),
    "probs": re.compile(r"(?:probability|prob[as]?|p)(?:[ _.:-]+|(?=\d))(.+)", re.I | re.S),
}


class Columns(NamedTuple):
    """Positions in a row. `scores` and `class_names` are in the classes' order."""

    kind: Kind
    scores: list[int]
    class_names: list[str]
    label: int | None
    name: int | None


def plain(title: str) -> str:
    """A title without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s-]+", "_", title.strip().casefold())


def looks_like_header(cells: Sequence[str], label_column: str | None) -> bool:
    """Whether these cells name a label and two more columns, or two columns of scores."""
    wanted = _LABELS if label_column is None else (plain(label_column),)
    if sum(map(bool, cells)) >= 3 and any(plain(cell) in wanted for cell in cells):
        return True
    return any(len(_prefixed(cells, kind)) >= 2 for kind in _PREFIXES)


def find_columns(
    header: Sequence[str], kind: Kind | None, label_column: str | None, labelled: bool
) -> Columns:
    """The roles of the columns. The kind of score is declared by prefixes or by `kind`."""
    titles = [plain(cell) for cell in header]
    label = _label(header, titles, label_column) if labelled else None
    if "member" in titles:
        raise UserError(
            "A CSV holds one model, but this one has a 'member' column. Save an ensemble as an "
            ".npz, with scores as [members, rows, classes]."
        )
    declared = {each: found for each in _PREFIXES if len(found := _prefixed(header, each)) >= 2}
    if declared:
        kind = kind or next(iter(declared))
        if kind not in declared:
            raise UserError(f"The header declares {next(iter(declared))}. Leave out --kind {kind}.")
        classes = declared[kind]
    elif kind is None:
        raise UserError(
            "The header does not say whether the scores are logits or probabilities. Name their "
            "columns logit_0, logit_1, ... or prob_0, prob_1, ..., or add --kind logits or "
            f"--kind probs.\nColumns: {_listed(header)}"
        )
    else:
        skipped = _NOT_SCORES | {plain(label_column or "")}
        classes = [(header[i], i) for i, title in enumerate(titles) if title not in skipped]
    classes = _in_class_order(classes)
    return Columns(
        kind=kind,
        scores=[position for _, position in classes],
        class_names=[name for name, _ in classes],
        label=label,
        name=next((titles.index(title) for title in _NAMES if title in titles), None),
    )


def _label(header: Sequence[str], titles: list[str], label_column: str | None) -> int:
    if label_column is not None:
        if plain(label_column) not in titles:
            raise unknown_choice("label column", label_column, filter(None, header))
        title = plain(label_column)
    else:
        title = next((title for title in _LABELS if title in titles), "")
        if not title:
            raise UserError(
                "No column holds the true class. Name it 'label', or give its name with "
                f"--label-column.\nColumns: {_listed(header)}"
            )
        if title == "label" and titles[:3] == ["file", "label", "confidence"]:
            # Scoring a model against its own answers would report perfect accuracy.
            raise UserError(
                "A 'label' between 'file' and 'confidence' is usually the model's answer. Add the "
                "true class as 'true_label', or confirm with --label-column label."
            )
    if titles.count(title) > 1:
        raise UserError(f"Two columns are named {title!r}. Remove or rename one.")
    return titles.index(title)


def _prefixed(header: Sequence[str], kind: Kind) -> list[tuple[str, int]]:
    matches = (_PREFIXES[kind].fullmatch(cell) for cell in header)
    return [(match[1], position) for position, match in enumerate(matches) if match]


def _in_class_order(classes: list[tuple[str, int]]) -> list[tuple[str, int]]:
    if len(classes) < 2:
        raise UserError("There are fewer than two columns of scores. Give one for every class.")
    # Numbered columns may have been sorted as text: 0, 1, 10, 11, 2.
    if all(name.isdecimal() for name, _ in classes):
        classes = sorted(classes, key=lambda pair: int(pair[0]))
    seen = set()
    for name, _ in classes:
        if name in seen:
            raise UserError(f"Two columns hold the scores of class {name!r}. Remove or rename one.")
        seen.add(name)
    return classes


def _listed(header: Sequence[str]) -> str:
    return ", ".join(repr(cell[:30]) for cell in header[:8]) + (", ..." if header[8:] else "")
