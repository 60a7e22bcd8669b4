"""The labels in tables that our own commands write: `suggest`, `label`, `predict` and `review`.

Beside a class, each label has an origin. Any text is a class here, since we wrote it as one.
"""

from omada_jax.data.label_origins import ORIGIN_NAMED, LabelOrigin
from omada_jax.data.source import Problem
from omada_jax.data.tables.sheets import Sheet, has_title
from omada_jax.data.tables.table_labels import Labels, read_labels
from omada_jax.errors import UserError, unknown_choice
from omada_jax.settings import DataSettings
from omada_jax.storage.cells import RIGHT_WORDS, WRONG_WORDS, loose_name, word_of
from omada_jax.storage.csv_text import unguarded

_STUDIOS_TITLES = ("label", "choice")


def is_of_answers(sheet: Sheet) -> bool:
    """Whether `omada predict` or `omada serve` wrote it, so that `label` is a model's answer."""
    titles = list(map(word_of, sheet.titles))
    return {"label", "confidence"} <= set(titles) and any(t.startswith("prob") for t in titles)


def classes_of_answers(sheet: Sheet) -> list[str]:
    return [title[len("prob_") :] for title in sheet.titles if title.lower().startswith("prob_")]


def is_of_strangers(sheet: Sheet) -> bool:
    return all(has_title(sheet.titles, [title]) for title in ("takenfor", "cluster", "label"))


def origins_in(sheet: Sheet) -> list[LabelOrigin] | None:
    """None without such a column. One that holds countries, say, is not ours."""
    if "origin" not in (titles := list(map(word_of, sheet.titles))):
        return None
    words = [cell.casefold() for cell in sheet.column(titles.index("origin"))]
    if ORIGIN_NAMED.keys().isdisjoint(words):
        return None
    for row in (row for row, word in enumerate(words) if word and word not in ORIGIN_NAMED):
        raise unknown_choice(f"origin ({sheet.line(row)})", words[row], ORIGIN_NAMED)
    return [ORIGIN_NAMED.get(word, LabelOrigin.RANDOM) for word in words]


def labels_with_origins(sheet: Sheet, config: DataSettings, taken: set[int | None]) -> Labels:
    """For any table. `taken` are the columns that have another role."""
    origins, is_plain = origins_in(sheet), not (config.label_column or config.soft_labels)
    if is_plain and is_of_answers(sheet):
        return _verdicts(sheet, origins)
    if is_strangers := is_of_strangers(sheet):
        origins = origins or [LabelOrigin.CHOSEN] * len(sheet.rows)
    if is_plain and origins and (column := sheet.find(_STUDIOS_TITLES)) is not None:
        names = [unguarded(cell) or None for cell in sheet.column(column)]
        return Labels(list(names), origins=origins, has_pool=not is_strangers)
    if origins and not config.label_column:
        taken = taken | {sheet.find([title]) for title in ("origin", "suggested")}
    return read_labels(sheet, config, taken)._replace(origins=origins)


def truths_in(sheet: Sheet) -> list[str]:
    """What a person has found each row of a table of answers to be, or nothing."""
    answers, truths, corrects = (sheet.cells(title) for title in ("label", "truth", "correct"))
    classes = {loose_name(name): name for name in classes_of_answers(sheet)}

    def truth(answer: str, cell: str, correct: str) -> str:
        word = loose_name(unguarded(cell))
        if word in classes:
            return classes[word]
        # `omada review` fills in `correct` too, and then the cell is a class whatever it says.
        if cell and (correct or word not in (*RIGHT_WORDS, *WRONG_WORDS)):
            return unguarded(cell)
        return unguarded(answer) if (word or loose_name(correct)) in RIGHT_WORDS else ""

    return list(map(truth, answers, truths, corrects))


def _verdicts(sheet: Sheet, origins: list[LabelOrigin] | None) -> Labels:
    if any(truths := truths_in(sheet)):
        # Rows are sent to review for being hard, and spot checks are drawn from the easy ones.
        is_whole = all(truths) and "accept" in map(str.casefold, sheet.cells("action"))
        origin = LabelOrigin.RANDOM if is_whole else LabelOrigin.CHOSEN
        rows = [truth or None for truth in truths]
        return Labels(list(rows), origins=origins or [origin] * len(rows), has_pool=False)
    if has_title(sheet.titles, ["correct"]):
        raise UserError(f"No row of {sheet.path} has a class under `truth`.\nReview some first.")
    summary = (
        f"The labels in {sheet.path} are a model's own answers. They can train a model, but no "
        "error rate is promised from them."
    )
    remedy = (
        f"To check them, run `omada review {sheet.path}`. If a person has checked every row "
        "already, add a column `origin` that says random."
    )
    return Labels(
        [unguarded(cell) or None for cell in sheet.cells("label")],
        () if origins else (Problem("warning", "models_labels", summary, remedy),),
        origins or [LabelOrigin.SUGGESTED] * len(sheet.rows),
        has_pool=False,
    )
