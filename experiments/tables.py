"""Rewrites the tables of the README and docs/results.md from the kept figures. Needs no data.

A table stands between `<!-- name -->` and `<!-- end -->`. Given names of tables, it prints those.
"""

import functools
import json
import re
import sys
from pathlib import Path
from typing import Any

from experiments.studies import COSTS, DATA, STUDIES, Data, Table
from omada_jax.comparison import statistics
from omada_jax.reports.comparison.comparison_tables import column_of, spread

PAGES = [Path(__file__).parents[1] / page for page in ("README.md", "docs/results.md")]
_ELSEWHERE = "ood_auroc shift_accuracy shift_ece seconds"
# By a table's name, or else its split.
_METRICS = {
    "test": f"accuracy ece nll_scaled {_ELSEWHERE}",
    "validation": "accuracy ece nll_scaled latent_accuracy",
    "headline": "accuracy ece nll_scaled ood_auroc",
    "papers": "accuracy ace ace_scaled nll_scaled ood_auroc shift_ece",
    "targets": "accuracy ace ace_scaled nll_scaled ood_auroc shift_ece",
    "ensembles": "accuracy ece gap nll_scaled ood_auroc shift_accuracy",
    "scarce": "accuracy ece ece_scaled nll_scaled ood_auroc seconds",
    "scarce-others": "accuracy nll_scaled ood_auroc",
    "plus": "accuracy ece nll_scaled ood_auroc shift_accuracy seconds",
    "gates": "accuracy ece gap nll_scaled ood_auroc shift_accuracy",
    "opening": "accuracy ece nll nll_scaled",
    "rivals": "accuracy nll nll_scaled ece shift_accuracy shift_ece ood_sets.near.msp.auroc "
    "ood_sets.far.msp.auroc",
    "distilled": "accuracy ece_scaled nll_scaled",
    "five": "accuracy ece_scaled nll_scaled ood_auroc seconds",
}
_MARKS = {"better": "**", "worse": "*"}


@functools.cache
def _tables(data: Data) -> dict[str, Table]:
    return {table.name: table for study in STUDIES.values() for table in study(data)}


@functools.cache
def _compared(data: Data, name: str) -> dict[str, Any] | None:
    """The rows that have all their seeds, if the baseline is among them."""
    if not (table := _tables(data).get(name)) or not data.is_begun(table):
        return None
    given = (table.seeds, table.split, table.has_sets)
    read = {label: data.read(row, *given) for label, row in table.rows.items()}
    baseline = next(iter(read))
    rows = {label: runs for label, runs in read.items() if runs}
    return statistics.compare(rows, baseline) if baseline in rows else None


def _costs(data: Data, label: str) -> dict[str, str]:
    """As multiples of the baseline's."""
    costs = json.loads(COSTS.read_bytes())
    own, plain = (costs[f"{data.name} {name}"] for name in (label, "Baseline"))
    return {f"Cost of {kind}": f"{own[kind] / plain[kind]:.1f}" for kind in own}


def _markdown(rows: list[list[str]]) -> str:
    head, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def _figures(name: str, metrics: str = "", only: tuple[str, ...] = ()) -> str:
    rows, missing = [], []
    for data in (data for data in DATA if data.is_scarce == name.startswith("scarce")):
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
                mark, column = _MARKS.get(verdict, ""), column_of(metric)
                row[column.title] = (
                    mark + spread(found["methods"][label].get(metric), column) + mark
                )
            rows.append(row | (_costs(data, label) if name == "rivals" else {}))
    parts = []
    if rows:
        titles = [title for title in rows[0] if any(row[title] for row in rows)]
        parts.append(_markdown([titles, *([row[title] for title in titles] for row in rows)]))
    if missing and not only:
        parts.append(f"Not run: {'; '.join(missing)}.")
    return "\n\n".join(parts)


def render(name: str) -> str:
    if name == "headline":
        return _figures("crop", _METRICS["headline"], ("Baseline", "Mixup", "`recommended`"))
    if name == "papers-soft":
        labels = _tables(DATA[0])["papers"].rows
        return _figures("papers", only=tuple(x for x in labels if not x.endswith(("_h`", "_u`"))))
    if name == "scarce-headline":
        return _figures("scarce", "accuracy nll_scaled ood_auroc")
    return _figures(name)


def refreshed(page: str) -> str:
    return re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{render(found[1])}\n<!-- end -->",
        page,
        flags=re.S,
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(render(name), end="\n\n")
    for path in () if sys.argv[1:] else PAGES:
        path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
