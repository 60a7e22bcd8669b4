"""Several sources as one. In `data.source` they are parted by commas."""

import os
from collections.abc import Sequence

from omada_jax.data.label_origins import LabelOrigin
from omada_jax.data.source import Label, Listed, Problem, Source, file_source
from omada_jax.data.sources.image_files import place_of
from omada_jax.errors import UserError

# Before a folder, it says that the folders inside are no classes.
UNLABELLED = "unlabelled:"


def sources_in(text: str) -> list[str]:
    """A comma that is part of the name of something that exists parts nothing."""
    pieces, found = text.split(","), []
    while pieces:
        ends = range(len(pieces), 1, -1)
        end = next((n for n in ends if _exists(",".join(pieces[:n]))), 1)
        found.append(",".join(pieces[:end]))
        del pieces[:end]
    found = [each if _exists(each) else each.strip() for each in found]
    return found if any(map(_exists, found)) else [text]


def absolute(text: str) -> str:
    """The same sources, as they are found from any working folder."""

    def placed(source: str) -> str:
        path = os.path.expanduser(source.removeprefix(UNLABELLED))
        prefix = UNLABELLED * source.startswith(UNLABELLED)
        return prefix + os.path.abspath(path) if os.path.exists(path) else source

    return ",".join(map(placed, sources_in(text)))


def _exists(source: str) -> bool:
    return os.path.exists(os.path.expanduser(source.removeprefix(UNLABELLED)))


def joined(sources: Sequence[Source], unlabelled: Sequence[str]) -> Source:
    """Classes go by name. A file that two sources hold stays in place, with the later label."""
    rows: dict[str, list[Listed]] = {}
    earlier: dict[str, tuple[str, int]] = {}
    names: set[str] = set()
    changed = []
    for source in sources:
        places = {}
        for split, row in rows_of(source):
            if (place := place_of(row.path)) in earlier:
                split, number = earlier[place]
                if (before := rows[split][number]).label != row.label:
                    changed.append(f"{before.name}: {before.label!r} became {row.label!r}")
                # It is a random draw if any source drew it.
                origin = min(before.origin, row.origin)
                if row.origin != LabelOrigin.SUGGESTED:
                    rows[split][number] = before._replace(label=row.label, origin=origin)
                continue
            places[place] = split, len(rows.setdefault(split, []))
            rows[split].append(row._replace(name=row.path) if row.name in names else row)
        earlier |= places
        names = {row.name for own in rows.values() for row in own}
    problems = [problem for source in sources for problem in source.problems]
    if changed:
        summary = f"{len(changed):,} images have another label in a later source:"
        remedy = (
            "A person's last label is used. If you corrected only the images that a model got "
            "wrong, use data.corrections instead, which keeps the promises honest."
        )
        problems.append(Problem("warning", "relabelled", summary, remedy, changed))
    pool = {place_of(p): p for p in [*(p for s in sources for p in s.unlabelled), *unlabelled]}
    waiting = [path for place, path in pool.items() if place not in earlier]
    return file_source(sources[0].name, rows, problems, waiting)


def rows_of(source: Source) -> list[tuple[str, Listed]]:
    """Each image file, with its split."""
    rows = []
    for split, part in source.parts.items():
        if not isinstance(part.images, list):
            raise UserError(
                f"{source.name} holds arrays, and only image files can be joined to other sources."
                "\nSave its images as files, or train on it alone."
            )
        for n, (path, name) in enumerate(zip(part.images, source.names(split), strict=True)):
            label: Label = source.class_names[part.labels[n]]
            if part.soft_labels is not None and part.soft_labels[n].max() < 1:
                label = dict(zip(source.class_names, part.soft_labels[n].tolist(), strict=True))
            group = "" if part.groups is None else str(part.groups[n])
            origin = LabelOrigin(0 if part.label_origins is None else part.label_origins[n])
            rows.append((split, Listed(path, name, label, group, origin)))
    return rows
