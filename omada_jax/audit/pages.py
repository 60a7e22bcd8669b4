"""An audit as a page of pictures, and as a CSV that `data.corrections` reads."""

import functools
from collections.abc import Iterator
from typing import Any

from omada_jax.audit.findings import Audit
from omada_jax.data.sources.corrections import EXCLUDE, KEEP
from omada_jax.reports.page import render_template
from omada_jax.reports.pictures import thumbnail
from omada_jax.reports.tables import csv_text

_SUSPECTS_SHOWN, _GROUPS_SHOWN, _COPIES_SHOWN, _OUTLIERS_SHOWN = 120, 60, 6, 48
_SIDE = 160


def audit_page(audit: Audit) -> str:
    @functools.cache
    def picture(file: str) -> bytes:
        return thumbnail(audit.images[audit.entries[file]["row"]], _SIDE)

    leaks = audit.leaks
    across = {id(group) for group in leaks}
    groups = [*leaks, *(group for group in audit.near_copies if id(group) not in across)]
    return render_template(
        "audit.html",
        audit=audit,
        picture=picture,
        suspects=audit.label_suspects[:_SUSPECTS_SHOWN],
        groups=[group[:_COPIES_SHOWN] for group in groups[:_GROUPS_SHOWN]],
        outliers=audit.outliers[:_OUTLIERS_SHOWN],
        earlier=audit.applied[:_SUSPECTS_SHOWN],
    )


def audit_csv(audit: Audit) -> str:
    columns = (
        "file",
        "action",
        "given",
        "suggested",
        "score",
        "finding",
        "split",
        "copy_of",
        "likely",
    )
    return csv_text([columns, *([row.get(key) for key in columns] for row in _rows(audit))])


def _rows(audit: Audit) -> Iterator[dict[str, Any]]:
    """Only a person changes a label. A copy that an earlier CSV kept is not excluded again."""
    declined = {(each.file, each.suggested) for each in audit.corrections}
    for suspect in audit.label_suspects:
        likely = "yes" if suspect["likely"] else "no"
        yield suspect | {"finding": "label", "action": KEEP, "likely": likely}
    for group in audit.near_copies:
        # The last stays, which is the test image if there is one.
        for file in dict.fromkeys(group[:-1]):
            leaks = audit.entries[file]["split"] != audit.entries[group[-1]]["split"]
            action = EXCLUDE if leaks and (file, "") not in declined else KEEP
            yield audit.entries[file] | {"finding": "copy", "copy_of": group[-1], "action": action}
    for outlier in audit.outliers:
        yield outlier | {"finding": "outlier", "action": KEEP}
    # These come last, since a file's first new class is the one that counts.
    for each in audit.applied:
        yield audit.entries.get(each.file, {}) | each._asdict() | {"finding": "earlier"}
