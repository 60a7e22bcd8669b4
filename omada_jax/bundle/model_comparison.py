"""Two finished models side by side, with the images that the second fixed and broke."""

from typing import Any

import numpy as np

from omada_jax.bundle.scoring import Scored
from omada_jax.evaluation import measure
from omada_jax.evaluation.paired import paired
from omada_jax.reports.page import render_template
from omada_jax.reports.pictures import thumbnail
from omada_jax.reports.terminal import as_text

PAGE_KIND = "Two models compared"
_ROWS = {
    "accuracy": ("Accuracy", ".2%"),
    "nll": ("NLL", ".3f"),
    "brier": ("Brier", ".3f"),
    "ece": ("ECE", ".2%"),
    "accepted": ("Accepted", ".1%"),
    "accepted_error": ("Wrong among those", ".1%"),
}
_LISTED, _SHOWN = 5, 120


def comparison_of(first: Scored, second: Scored) -> dict[str, Any]:
    """What `--json` prints."""
    right = [own.predictions.answers == own.predictions.labels for own in (first, second)]
    found = paired(right[0], right[1], first.predictions.groups)

    def entries(rows: np.ndarray) -> list[dict[str, Any]]:
        return [
            {
                "row": row,
                "file": first.files[row],
                "truth": first.class_names[first.predictions.require_labels()[row]],
                "answers": [
                    own.class_names[own.predictions.answers[row]] for own in (first, second)
                ],
                "confidences": [
                    float(own.predictions.pooled()[row].max()) for own in (first, second)
                ],
            }
            for row in rows.tolist()
        ]

    return {
        "n": len(first.files),
        "verdict": found.verdict,
        "p_value": found.p_value,
        "models": [_figures(first), _figures(second)],
        "fixed": entries(found.fixed),
        "broken": entries(found.broken),
    }


def comparison_text(comparison: dict[str, Any]) -> str:
    parts = [_sentence(comparison), as_text(_table(comparison))]
    for kind in ("fixed", "broken"):
        lines = [
            "  {file!r}: {answers[0]!r} → {answers[1]!r}".format(**e) for e in comparison[kind]
        ]
        more = [f"  and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
        parts += ["\n".join([f"{kind.title()}:", *lines[:_LISTED], *more])] * bool(lines)
    return "\n\n".join(parts)


def comparison_page(comparison: dict[str, Any], images: Any) -> str:
    return render_template(
        "two_models.html",
        kind=PAGE_KIND,
        comparison=comparison,
        sentence=_sentence(comparison),
        rows=_table(comparison),
        shown=_SHOWN,
        picture=lambda row: thumbnail(images[row], 160),
    )


def _figures(scored: Scored) -> dict[str, Any]:
    figures: dict[str, Any] = {"name": scored.name} | measure(scored.predictions)
    if answers := scored.answers:
        wrong = (answers.labels != scored.predictions.labels)[answers.accepted]
        figures["accepted"] = float(answers.accepted.mean())
        figures["accepted_error"] = float(wrong.mean()) if len(wrong) else None
    return figures


def _sentence(comparison: dict[str, Any]) -> str:
    first, second = (model["name"] for model in comparison["models"])
    verdict = {
        "better": f"{second} is clearly more accurate than {first}.",
        "worse": f"{second} is clearly less accurate than {first}.",
    }.get(comparison["verdict"], f"There is no clear difference between {first} and {second}.")
    fixed, broken = len(comparison["fixed"]), len(comparison["broken"])
    return (
        f"{verdict}\nOf {comparison['n']:,} images, the second fixed {fixed:,} and broke "
        f"{broken:,} (p = {comparison['p_value']:.2g}, by McNemar's exact test)."
    )


def _table(comparison: dict[str, Any]) -> list[list[str]]:
    models = comparison["models"]
    return [["", *(model["name"] for model in models)]] + [
        [title, *("–" if m.get(key) is None else format(m[key], style) for m in models)]
        for key, (title, style) in _ROWS.items()
    ]
