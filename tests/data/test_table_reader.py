"""One reader serves tables of labels, predictions, costs and corrections, in any saved form."""

import csv
import io
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pytest
from PIL import Image

from omada_jax.data.config import resolve
from omada_jax.data.sources import readers
from omada_jax.decision.costs import cost_table
from omada_jax.errors import UserError
from omada_jax.evaluation.readers.files import read_predictions
from omada_jax.storage.cells import amounts_in

NAMES = ["ash", "größe", "red, oak"]
FILES = [f"{n}.png" for n in range(6)]
TITLES = ["Survey 2026", "Trees, second try", 'Made by "A; B', "file list", "sep=;"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in FILES:
        Image.new("L", (2, 2)).save(name)
    return tmp_path


def as_people_save(rows, rng, folder):
    """Writes the rows with a random choice of format, separator, decimal mark and padding."""
    rows = [list(row) for row in rows]
    if rng.random() < 0.5:
        rows[0][0] = rows[0][0].capitalize()
    if rng.random() < 0.5:
        notes = ["Remarks", *rng.choice(["", "seen; fine", "a, b", "x|y"], len(rows) - 1)]
        rows = [[*row, str(note)] for row, note in zip(rows, notes, strict=True)]
    left, right = rng.integers(2, size=2)
    rows = [[""] * left + row + [""] * right for row in rows]
    for _ in range(rng.integers(3)):
        rows.insert(rng.integers(len(rows) + 1), [""] * rng.integers(4))
    titles = [str(title) for title in rng.choice(TITLES, rng.integers(3), replace=False)]
    if rng.random() < 0.25:
        return folder / workbook([*([title] for title in titles), *rows])
    delimiter, mark = rng.choice(list(",;\t|")), rng.choice([".", ","])
    ending = rng.choice(["\n", "\r\n", "\r"])
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]).item()
    text = io.StringIO()
    text.writelines(title + ending for title in titles)
    csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(
        [cell if isinstance(cell, str) else str(cell).replace(".", mark) for cell in row]
        for row in rows
    )
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    (path := folder / "t.csv").write_bytes(text.getvalue().encode(encoding))
    return path


def workbook(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in merged:
        book.active.merge_cells(area)
    book.save("t.xlsx")
    return "t.xlsx"


def labels_of(path, as_released=False, **settings):
    source = readers.read(resolve({"source": path, **settings}), as_released)
    return [source.class_names[label] for label in source.parts["train"].labels]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_any_way_of_saving_gives_the_values_that_were_saved(here, seed):
    rng = np.random.default_rng(seed)
    (here / "all.csv").write_text("file,label\n" + "".join(f"{f},{f[0]}\n" for f in FILES))
    for _ in range(20):
        numbers = rng.permutation(6) % 3
        labels = [NAMES[n] for n in numbers]
        path = as_people_save([("file", "label"), *zip(FILES, labels, strict=True)], rng, here)
        assert labels_of(path) == labels

        rows = [(file, "relabel", str(n)) for file, n in zip(FILES, numbers, strict=True)]
        path = as_people_save([("file", "action", "suggested"), *rows], rng, here)
        assert labels_of("all.csv", corrections=path) == list(map(str, numbers))

        logits = rng.normal(0, 3, (6, 3)).round(3)
        rows = [(label, *row) for label, row in zip(labels, logits.tolist(), strict=True)]
        path = as_people_save([("label", *(f"logit_{n}" for n in NAMES)), *rows], rng, here)
        found = read_predictions(path).predictions
        np.testing.assert_allclose(found.logits[0], logits, rtol=1e-6)
        assert found.labels.tolist() == numbers.tolist()

        costs = rng.uniform(1, 2000, (3, 3)).round(2) * (1 - np.eye(3))
        names = NAMES if rng.random() < 0.5 else ["0", "1", "2"]
        rows = [(names[n], *costs[n].tolist()) for n in rng.permutation(3)]
        order = rng.permutation(4)
        rows = [[row[n] for n in order] for row in [("true", *names), *rows]]
        path = as_people_save(rows, rng, here)
        assert cost_table(path, NAMES).tolist() == costs.tolist()


@pytest.mark.parametrize("seed", range(2))
def test_damage_is_read_or_refused_but_never_crashes(here, seed):
    rng = np.random.default_rng(seed)
    users = {
        "file,label\n0.png,a\n1.png,b\n": labels_of,
        "true;a;b;review\na;0;1,5;1\nb;1.200;0;1\n": lambda path: cost_table(path, ["a", "b"]),
    }
    for clean, read in [*users.items()] * 150:
        text = list(clean[: rng.integers(1, len(clean) + 20)])
        for position in rng.integers(len(text), size=3):
            text[position] = rng.choice([*',;"\n\r\t |%-e9.\0', ""])
        (here / "t.csv").write_text("".join(text))
        try:
            read("t.csv")
        except UserError as error:
            assert "t.csv" in str(error) and "cannot be read" not in str(error)


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (["1.200", "0,4"], [1200, 0.4]),
        (["1.200", "0.4"], [1.2, 0.4]),
        (["1,200", "0,4"], [1.2, 0.4]),
        (["1,200", "0.4"], [1200, 0.4]),
        (["1.125", "3"], [1.125, 3]),
        (["1.200", "1.200.000"], [1200, 1_200_000]),
        (["1.200,50 €", "1\u202f200", "1’200", "0,125", "ok"], [1200.5, 1200, 1200, 0.125, None]),
        (["$1,200.50", "1,000,000", "50%"], [1200.5, 1e6, 0.5]),
    ],
)
def test_thousands_go_by_the_other_cells(cells, amounts):
    assert amounts_in(cells) == amounts


@pytest.mark.parametrize("others", [["0,4", "0.5"], ["0", "25 €"]])
def test_thousands_beside_both_decimal_marks_or_neither_are_refused(others):
    with pytest.raises(UserError, match=r"as 1200 or as 1\.2\."):
        amounts_in(["1.200", *others])


def test_a_merged_value_counts_for_each_of_its_cells():
    rows = [["Files"], ["file", "label"], *([file, "ab"[n // 3]] for n, file in enumerate(FILES))]
    assert labels_of(workbook(rows, ["A1:C1", "B2:C2", "B3:C5", "B6:C8"])) == list("aaabbb")
    rows = [[None, *"abc"], ["a", 0, 1.125, None], ["b", 2, 0, "2,5"], ["c", None, 3, 0]]
    costs = cost_table(workbook(rows, ["C2:D2", "B3:B4"]), list("abc"))
    assert costs.tolist() == [[0, 1.125, 1.125], [2, 0, 2.5], [2, 3, 0]]


def test_a_released_run_still_sees_only_the_first_of_merged_cells(here):
    (here / "all.csv").write_text("file,label\n0.png,a\n1.png,b\n2.png,c\n")
    fixes = workbook([["file", "action"], ["0.png", "exclude"], ["1.png"]], ["B2:B3"])
    assert labels_of("all.csv", as_released=True, corrections=fixes) == ["b", "c"]
    assert labels_of("all.csv", corrections=fixes) == ["c"]


@pytest.mark.parametrize("saved", ["", "0", "1"])
def test_a_formula_needs_a_saved_value_if_its_column_is_used(saved):
    """openpyxl saves none, and XlsxWriter saves 0."""
    rows = [["file", "label", "link"], ["0.png", 7, "=A2"], ["1.png", "=B2-6", "=A3"]]
    with zipfile.ZipFile(workbook(rows)) as old, zipfile.ZipFile("u.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            new.writestr(name, text.replace("B2-6</f><v>", f"B2-6</f><v>{saved}"))
    if saved == "1":
        assert labels_of("u.xlsx") == ["7", "1"]
    else:
        with pytest.raises(UserError, match=r"Line 3 .* formula with no saved value"):
            labels_of("u.xlsx")


def test_empty_cells_far_to_the_right_take_no_memory():
    book = openpyxl.Workbook()
    book.active.append(["label", "prob_a", "prob_b"])
    for row in range(2, 502):
        book.active.append(["a", 0.75, 0.25])
        book.active.cell(row, 16384).number_format = "0.0"
    book.save("t.xlsx")
    tracemalloc.start()
    try:
        assert len(read_predictions("t.xlsx").predictions.labels) == 500
        assert tracemalloc.get_traced_memory()[1] < 500 * 16384  # Under a byte for each cell.
    finally:
        tracemalloc.stop()


def test_tables_on_two_sheets_are_not_chosen_between():
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Other")):
        sheet.append([0, 1]), sheet.append([1, 0])
    book.save("t.xlsx")
    with pytest.raises(UserError, match="several sheets: 'Sheet', 'Other'"):
        cost_table("t.xlsx", ["a", "b"])
