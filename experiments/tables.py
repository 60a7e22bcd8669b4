"""Rewrites the tables of the README and docs/results.md from the kept figures. Needs no data.

A table stands between `<!-- name -->` and `<!-- end -->`.
"""

import functools
import re
from pathlib import Path
from typing import Any

from experiments.studies import DATA, STUDIES, Data, Table
from omada_jax.comparison import statistics
from omada_jax.reports.comparison_tables import COLUMNS, spread

PAGES = [Path(__file__).parents[1] / page for page in ("README.md", "docs/results.md")]
_ELSEWHERE = "ood_auroc shift_accuracy shift_ece seconds"
# By a table's name, or else its split.
_METRICS = {
    "test": f"accuracy ece nll ece_scaled nll_scaled {_ELSEWHERE}",
    "validation": "accuracy ece nll_scaled latent_accuracy",
    "headline": "accuracy ece nll_scaled ood_auroc",
    "papers": f"accuracy ace nll ace_scaled nll_scaled {_ELSEWHERE}",
    "ensembles": f"accuracy ece gap ece_scaled nll_scaled {_ELSEWHERE}",
    "gate": "accuracy ece gap nll_scaled ood_auroc",
    "teacher": "accuracy ece nll nll_scaled ood_auroc",
    "five": "accuracy ece_scaled nll_scaled ood_auroc seconds",
}
_MARKS = {"better": "**", "worse": "*"}


@functools.cache
def _tables(data: Data) -> dict[str, Table]:
    return {table.name: table for study in STUDIES.values() for table in study(data)}


@functools.cache
def _compared(data: Data, name: str) -> dict[str, Any] | None:
    """The rows that have all their seeds, if the baseline is among them."""
    if not (table := _tables(data).get(name)):
        return None
    read = {label: data.read(row, table.seeds, table.split) for label, row in table.rows.items()}
    baseline = next(iter(read))
    rows = {label: runs for label, runs in read.items() if runs}
    return statistics.compare(rows, baseline) if baseline in rows else None


def _markdown(rows: list[list[str]]) -> str:
    head, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def _figures(name: str, metrics: str = "", only: tuple[str, ...] = ()) -> str:
    rows, missing = [], []
    for data in DATA:
        table, found = _tables(data).get(name), _compared(data, name)
        if not (table and found):
            missing.append(f"all of {data.title}")
            continue
        metrics = metrics or _METRICS.get(name, _METRICS[table.split])
        if absent := [x for x in (*table.untuned, *table.rows) if x not in found["methods"]]:
            missing.append(f"{data.title} ({' · '.join(absent)})")
        for label in (label for label in found["methods"] if not only or label in only):
            row = {"Data": data.title if label == found["baseline"] else "", "Method": label}
            for metric in metrics.split():
                verdict = found["differences"].get(label, {}).get(metric, {}).get("verdict")
                mark, column = _MARKS.get(verdict, ""), COLUMNS[metric]
                row[column.title] = (
                    mark + spread(found["methods"][label].get(metric), column) + mark
                )
            rows.append(row)
    parts = []
    if rows:
        titles = [title for title in rows[0] if any(row[title] for row in rows)]
        parts.append(_markdown([titles, *([row[title] for title in titles] for row in rows)]))
    if missing and not only:
        parts.append(f"Not run: {'; '.join(missing)}.")
    return "\n\n".join(parts)


def _targets() -> str:
    rows = [["", "Accuracy", "ECE", "NLL scaled", "Against Mixup, smoothing", "OOD AUROC"]]
    rows += [["Target", "+1 point", "A third, or under 2%", "-7%", "Lower", "No lower"]]
    for name, crop in (("crop", "crop and flip"), ("no-crop", "neither")):
        for data in DATA:
            methods = (_compared(data, name) or {}).get("methods", {})
            if "`recommended`" in methods:
                rows.append([f"{data.title}, {crop}", *_against_targets(methods)])
    return _markdown(rows)


def _against_targets(methods: dict[str, Any]) -> list[str]:
    means = {row: {name: x["mean"] for name, x in own.items()} for row, own in methods.items()}
    ours, base = means["`recommended`"], means["Baseline"]
    gain, auroc = (ours[metric] - base[metric] for metric in ("accuracy", "ood_auroc"))
    nll = {row: ours["nll_scaled"] / own["nll_scaled"] - 1 for row, own in means.items()}
    rivals = [nll.get(row) for row in ("Mixup", "Smoothing")]
    cells = [
        (f"{100 * gain:+.2f}", gain >= 0.01),
        (f"{ours['ece']:.2%}", ours["ece"] < 0.02 or ours["ece"] <= base["ece"] / 3),
        (f"{nll['Baseline']:+.1%}", nll["Baseline"] <= -0.07),
        (
            ", ".join("not run" if change is None else f"{change:+.1%}" for change in rivals),
            all(change is None or change < 0 for change in rivals),
        ),
        (f"{auroc:+.3f}", auroc >= 0),
    ]
    return [text if met else f"{text}, **missed**" for text, met in cells]


def render(name: str) -> str:
    if name == "headline":
        return _figures("crop", _METRICS["headline"], ("Baseline", "Mixup", "`recommended`"))
    return _targets() if name == "targets" else _figures(name)


def refreshed(page: str) -> str:
    return re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{render(found[1])}\n<!-- end -->",
        page,
        flags=re.S,
    )


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
