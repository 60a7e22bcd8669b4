"""A comparison as rows of text, and those rows as Markdown, CSV and LaTeX."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from omada_jax.evaluation.ood_scores import SCORES
from omada_jax.reports.comparison import ood_figures
from omada_jax.reports.comparison.ood_figures import name_of
from omada_jax.reports.tables import csv_text

Comparison = Mapping[str, Any]
Table = list[list[str]]


class Column(NamedTuple):
    title: str
    scale: float
    style: str

    def show(self, value: float, signed: bool = False) -> str:
        return format(value * self.scale, "+" + self.style.lstrip("+") if signed else self.style)


COLUMNS = {
    "accuracy": Column("Accuracy %", 100, ".2f"),
    "ece": Column("ECE %", 100, ".2f"),
    "ace": Column("ACE %", 100, ".2f"),
    "gap": Column("Accuracy - confidence %", 100, "+.2f"),
    "nll": Column("NLL", 1, ".3f"),
    "ece_scaled": Column("ECE % scaled", 100, ".2f"),
    "ace_scaled": Column("ACE % scaled", 100, ".2f"),
    "nll_scaled": Column("NLL scaled", 1, ".3f"),
    "sparsification_error": Column("Sparsification %", 100, "z.3f"),
    "ood_auroc": Column("OOD AUROC", 1, ".3f"),
    "ood_mean_confidence": Column("OOD confidence %", 100, ".1f"),
    "shift_accuracy": Column("Shift accuracy %", 100, ".2f"),
    "shift_ece": Column("Shift ECE %", 100, ".2f"),
    "latent_accuracy": Column("Latent accuracy %", 100, ".1f"),
    "seconds": Column("Training minutes", 1 / 60, ".1f"),
}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"±": r"$\pm$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}"}


def columns_of(comparison: Comparison) -> dict[str, Column]:
    rows = comparison["methods"].values()
    named = {metric: column_of(metric) for metric in ood_figures.headline(comparison)}
    columns = {name: COLUMNS[name] for name in COLUMNS if name != "seconds"} | named
    columns["seconds"] = COLUMNS["seconds"]
    return {name: column for name, column in columns.items() if any(name in row for row in rows)}


def column_of(metric: str) -> Column:
    if metric.startswith(ood_figures.PREFIX):
        _, name, score, measure = metric.split(".")
        return Column(f"{measure.upper()} {name}" + f" ({score})" * (score != "msp"), 1, ".3f")
    return COLUMNS[metric]


def results_table(comparison: Comparison) -> Table:
    """Mean ± standard deviation over seeds, with a row of published values where there are any."""
    columns = columns_of(comparison)
    table = [["Method", *(column.title for column in columns.values()), "ECE % noise floor"]]
    for name, row in comparison["methods"].items():
        cells = [spread(row.get(metric), column) for metric, column in columns.items()]
        floor = COLUMNS["ece"].show(comparison["noise_floor"][name]["ece"]["mean"])
        table.append([name, *cells, floor])
        if theirs := comparison.get("published", {}).get(name):
            cells = [c.show(theirs[m]) if m in theirs else "" for m, c in columns.items()]
            table.append([f"{name}, published", *cells, ""])
    return table


def ood_table(comparison: Comparison) -> Table:
    """Every score on every set of `data.ood_sets`. Without such sets it is empty."""
    measures, column = ("auroc", "aupr", "fpr95"), Column("", 1, ".3f")
    rows = [
        [name, score, method, *(spread(row.get(name_of(name, score, m)), column) for m in measures)]
        for name in ood_figures.sets_in(comparison)
        for score in SCORES
        for method, row in comparison["methods"].items()
        if name_of(name, score) in row
    ]
    return rows and [["Set", "Score", "Method", *map(str.upper, measures)], *rows]


def differences_table(comparison: Comparison) -> Table:
    table = [["Method", "Metric", "Difference", "95% interval", "Verdict"]]
    for name, row in comparison["differences"].items():
        for metric, column in columns_of(comparison).items():
            if metric in row and metric != "seconds":
                found = row[metric]
                ends = " to ".join(column.show(end, True) for end in found["interval"] or ())
                mean = column.show(found["mean"], True)
                table.append([name, column.title, mean, ends, found["verdict"]])
    return table


def ratio_table(
    errors: Mapping[str, Mapping[str, float]], ours: str, published: Mapping[str, float]
) -> Table:
    """For each network, how many times the error of `ours` goes into that of each rival."""
    ratios = {
        network: [own[rival] / own[ours] if own[ours] else math.inf for rival in published]
        for network, own in errors.items()
    }
    rows = {**ratios, "largest": list(map(max, zip(*ratios.values(), strict=True)))}
    table = [["Network", f"ACE % of {ours}", *(f"{rival} / {ours}" for rival in published)]]
    for name, row in rows.items():
        own = f"{errors[name][ours]:.2f}" if name in errors else ""
        table.append([name, own, *(f"{ratio:.2f}" for ratio in row)])
    return [*table, ["published for CIFAR-100, up to", "", *map("{:g}".format, published.values())]]


def verdicts(comparison: Comparison) -> list[str]:
    """One sentence a method."""
    sentences = []
    for name, row in comparison["differences"].items():
        grouped: dict[str, list[str]] = {}
        usual = ("accuracy", "ece", "nll", "nll_scaled", "ood_auroc", "shift_accuracy")
        for metric in (*usual, *ood_figures.headline(comparison)):
            if metric in row:
                title = column_of(metric).title.replace(" %", "").replace("Accuracy", "accuracy")
                grouped.setdefault(row[metric]["verdict"], []).append(title)
        if row["accuracy"]["interval"] is None:
            told = "one seed cannot tell a difference from noise"
        else:
            told = "; ".join(f"{word} in {', '.join(names)}" for word, names in grouped.items())
        sentences.append(f"{name} against {comparison['baseline']}: {told}.")
    return sentences


def as_markdown(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(re.sub(r"([\\|*<>\[\]`])", r"\\\1", c) for c in cells) + " |\n"

    return line(table[0]) + "|---" * len(table[0]) + "|\n" + "".join(map(line, table[1:]))


def as_latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(c, "\\" + c if c in "&%$#_{}" else c) for c in text)

    head, *body = (" & ".join(map(escape, row)) + " \\\\\n" for row in table)
    start = "\\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}\n\\hline\n"
    return f"{start}{head}\\hline\n{''.join(body)}\\hline\n\\end{{tabular}}\n"


def as_csv(comparison: Comparison) -> str:
    """Every metric, one a row, as fractions."""
    header = "method metric mean std seeds difference low high verdict published"
    rows: list[list[Any]] = [list(header.split())]
    for name, metrics in comparison["methods"].items():
        for metric, found in metrics.items():
            against = comparison["differences"].get(name, {}).get(metric, {})
            own = [name, metric, found["mean"], found["std"], len(found["values"])]
            paired = [against.get("mean"), *(against.get("interval") or (None, None))]
            theirs = comparison.get("published", {}).get(name, {}).get(metric)
            rows.append([*own, *paired, against.get("verdict"), theirs])
    return csv_text(rows)


def spread(found: Mapping[str, Any] | None, column: Column) -> str:
    if found is None:
        return ""
    if len(found["values"]) == 1:
        return column.show(found["mean"])
    return f"{column.show(found['mean'])} ± {column.show(found['std']).lstrip('+')}"
