"""The closing table of a run, as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

# A row's label, where its value is in metrics.json, and its format.
_ROWS = [
    ("test accuracy", "test.accuracy", ".2%"),
    ("NLL", "test.nll", ".3f"),
    ("Brier", "test.brier", ".3f"),
    ("ECE", "test.ece", ".2%"),
    ("ACE", "test.ace", ".2%"),
    ("accuracy - confidence", "test.gap", "+.2%"),
    ("sparsification error", "test.sparsification_error", ".4f"),
    ("temperature", "temperature", ".3f"),
    ("NLL, scaled", "test_scaled.nll", ".3f"),
    ("ECE, scaled", "test_scaled.ece", ".2%"),
    ("ACE, scaled", "test_scaled.ace", ".2%"),
    ("members' mean accuracy", "members.accuracy", ".2%"),
    ("members' mean ECE", "members.ece", ".2%"),
    ("one pass: accuracy", "one_pass.accuracy", ".2%"),
    ("one pass: ECE", "one_pass.ece", ".2%"),
    ("OOD AUROC", "ood.auroc", ".3f"),
    ("OOD mean confidence", "ood.mean_confidence", ".2%"),
    ("accuracy under shift", "shift.accuracy", ".2%"),
    ("ECE under shift", "shift.ece", ".2%"),
    ("shift source", "shift.source", "s"),
    ("latent accuracy", "generator.latent_accuracy", ".2%"),
    ("reconstruction error", "generator.reconstruction_error", ".3f"),
    ("generator's KID", "generator.kid", ".3f"),
    ("its precision", "generator.precision", ".1%"),
    ("its recall", "generator.recall", ".1%"),
    ("ambiguous OMADA samples", "omada_set.ambiguous", ".1%"),
    ("their label agreement", "omada_set.label_agreement", ".1%"),
]


def summary_table(title: str, metrics: Mapping[str, Any]) -> str:
    """Rows that the run does not have are left out."""
    found = [(label, _look_up(metrics, path), style) for label, path, style in _ROWS]
    rows = [[label, format(value, style)] for label, value, style in found if value is not None]
    tables = [[["", title], *rows], ood_sets_table(metrics)]
    return "\n\n".join(as_text(table) for table in tables if table)


def ood_sets_table(metrics: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row for each score. It is empty without `data.ood_sets`."""
    if not (sets := metrics.get("ood_sets")):
        return []
    table = [["Score", *(f"{name} {measure}" for name in sets for measure in ("AUROC", "FPR95"))]]
    for score in next(iter(sets.values())):
        if score != "mutual_information" or "members" in metrics:  # One network's is always 0.
            cells = [
                (f"{s[score]['auroc']:.3f}", f"{s[score]['fpr95']:.1%}") for s in sets.values()
            ]
            table.append([score, *(cell for pair in cells for cell in pair)])
    return table


def as_text(table: Sequence[Sequence[str]], gap: int = 3) -> str:
    first, *rest = (max(map(len, column)) for column in zip(*table, strict=True))
    rows = ([label.ljust(first), *map(str.rjust, cells, rest)] for label, *cells in table)
    return "\n".join((" " * gap).join(row).rstrip() for row in rows)


def _look_up(metrics: Mapping[str, Any], path: str) -> Any:
    section, _, name = path.partition(".")
    found = metrics.get(section)
    if not found or not name:
        return found or None
    if isinstance(found, list):
        return sum(member[name] for member in found) / len(found)
    return found.get(name)
