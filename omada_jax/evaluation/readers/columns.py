"""What the columns of a predictions CSV mean, from its header alone."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from omada_jax.errors import UserError, unknown_choice

__all__ = ["Columns", "Kind", "find_columns", "looks_like_header", "plain"]

Kind = Literal["logits", "probs"]

# In order of preference, since a file with `true_label` may use `label` for the prediction.
_LABELS = (
    *(_TRUTHS := ("true_label", "true_class", "y_true", "ground_truth", "truth", "actual")),
    *("label", "labels", "target", "class", "y"),
)
_LONE: dict[Kind, tuple[str, ...]] = {
    "logits": ("logit", "logits"),
    "probs": ("prob", "probs", "proba", "probability", "p", "y_prob", "y_proba"),
}
_SOFT = re.compile(r"soft[ _.:](.+)", re.I | re.S)
# One separator at most, since a class may be called -1.
_AFTER_PREFIX = r"(?: +- +|[_.:] *| +|-|(?=\d))(.+)"
_NAMES = ("file", "filename", "file_name", "path", "image", "image_id", "id", "name")
_NOT_SCORES = {
    *_LABELS,
    *_NAMES,
    *("", "unnamed:_0", "index", "row", "fold", "split", "correct", "confidence"),
    *("pred", "predicted", "prediction", "predicted_label", "predicted_class", "y_pred"),
}
# A top-k listing has two columns for each rank, such as class_1 and score_1.
_NUMBERED = re.compile(r"\D*(\d+)\D*")
_OF_A_SCORE = re.compile("prob|score|conf|logit", re.I)
_OF_A_CLASS = re.compile("ind|id|class|categ|label|name|pred|guess|top|rank", re.I)
UNSORT = "Save every class's score, in the classes' order."
_PREFIXES: dict[Kind, re.Pattern[str]] = {
    "logits": re.compile(f"logits?{_AFTER_PREFIX}", re.I | re.S),
    "probs": re.compile(f"(?:probability|prob[as]?|p){_AFTER_PREFIX}", re.I | re.S),
}


class Columns(NamedTuple):
    """Positions in a row. `scores` and `class_names` are in the classes' order.

    `rivals` might hold the labels too, and `soft` are each class's soft label, by its name.
    """

    kind: Kind
    scores: list[int]
    class_names: list[str]
    label: int | None
    name: int | None
    rivals: tuple[int, ...] = ()
    soft: tuple[tuple[str, int], ...] = ()
    titles: tuple[str, ...] = ()
    group: int | None = None


def plain(title: str) -> str:
    """A title without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s-]+", "_", title.strip().casefold())


def looks_like_header(cells: Sequence[str], label_column: str | None) -> bool:
    """Whether these cells name a label and two more columns, or columns of scores."""
    wanted = _LABELS if label_column is None else (plain(label_column),)
    if sum(map(bool, cells)) >= 3 and any(plain(cell) in wanted for cell in cells):
        return True
    if sum(map(bool, cells)) >= 2 and any(_lone(cells, kind) for kind in _LONE):
        return any(plain(cell) in (*wanted, *_NAMES) for cell in cells)
    return any(len(_prefixed(cells, kind)) >= 2 for kind in _PREFIXES)


def find_columns(
    header: Sequence[str],
    kind: Kind | None,
    label_column: str | None,
    labelled: bool,
    group_column: str | None = None,
) -> Columns:
    """The roles of the columns. The kind of score is declared by prefixes or by `kind`."""
    titles, group = [plain(cell) for cell in header], None
    if group_column:
        if plain(group_column) not in titles:
            raise unknown_choice("group column", group_column, filter(None, header))
        # Blanked, so that a title such as p_id is not taken for a class's score.
        group = titles.index(plain(group_column))
        header = ["" if n == group else cell for n, cell in enumerate(header)]
        titles[group] = ""
    soft = tuple((m[1], n) for n, cell in enumerate(header) if (m := _SOFT.fullmatch(cell)))
    is_soft_alone = len(soft) > 1 and not label_column and not set(titles) & set(_LABELS)
    label = _label(header, titles, label_column) if labelled and not is_soft_alone else None
    rivals: tuple[int, ...] = ()
    if label is not None and label_column is None:
        alike = _TRUTHS if titles[label] in _TRUTHS else _LABELS
        rivals = tuple(n for n, title in enumerate(titles) if title in alike and n != label)
    if "member" in titles:
        raise UserError(
            "A CSV holds one model, but this one has a 'member' column. Save an ensemble as an "
            ".npz, with scores as [members, rows, classes]."
        )
    declared = {each: found for each in _PREFIXES if len(found := _prefixed(header, each)) >= 2}
    if not declared:
        refuse_ranked(header, [title for title in header if _OF_A_SCORE.search(title)])
        skipped = _NOT_SCORES | {plain(label_column or "")}
        bare = [
            (header[i], i)
            for i, title in enumerate(titles)
            if title not in skipped and i not in dict(soft).values()
        ]
        lone = {each: found for each in _LONE if (found := _lone(header, each))}
        # Beside --kind, two other columns are classes, and a lone one is a figure about them.
        declared = {} if kind and len(bare) - len(lone) >= 2 else lone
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
        classes = [("", bare[0][1])] if len(bare) == 1 else bare
    classes = _in_class_order(classes)
    return Columns(
        kind=kind,
        scores=[position for _, position in classes],
        class_names=[name for name, _ in classes],
        label=label,
        name=next((titles.index(title) for title in _NAMES if title in titles), None),
        rivals=rivals,
        soft=soft if labelled and len(soft) > 1 else (),
        titles=tuple(header),
        group=group,
    )


def refuse_ranked(header: Sequence[str], scores: Sequence[str]) -> None:
    """Stops if each of these titles of scores has a column of classes with the same number."""
    partners = {
        found[1]: title
        for title in header
        if title not in scores and _OF_A_CLASS.search(title) and not _OF_A_SCORE.search(title)
        if (found := _NUMBERED.fullmatch(title))
    }
    ranks = [found[1] for title in scores if (found := _NUMBERED.fullmatch(title))]
    if len(ranks) > 1 and set(ranks) <= set(partners):
        raise UserError(
            "Its scores are sorted by rank, with each one's class in a column such as "
            f"{partners[ranks[0]]!r}. {UNSORT}"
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


def _lone(header: Sequence[str], kind: Kind) -> list[tuple[str, int]]:
    """The one column that scores the second of two classes, with its name if it has one."""
    found = [("", n) for n, cell in enumerate(header) if plain(cell) in _LONE[kind]]
    found = found or _prefixed(header, kind)
    return found if len(found) == 1 else []


def _in_class_order(classes: list[tuple[str, int]]) -> list[tuple[str, int]]:
    if not classes:
        raise UserError("There are no columns of scores. Give one for every class.")
    # Numbered columns may have been sorted as text: 0, 1, 10, 11, 2.
    numbered = sorted((p for p in classes if p[0].isdecimal()), key=lambda pair: int(pair[0]))
    if len(numbered) >= max(2, len(classes) / 2):
        classes = numbered + [pair for pair in classes if not pair[0].isdecimal()]
    seen = set()
    for name, _ in classes:
        if name in seen:
            raise UserError(f"Two columns hold the scores of class {name!r}. Remove or rename one.")
        seen.add(name)
    return classes


def _listed(header: Sequence[str]) -> str:
    return ", ".join(repr(cell[:30]) for cell in header[:8]) + (", ..." if header[8:] else "")
