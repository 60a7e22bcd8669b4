"""Pictures of the generator at work: attack paths (Figures 1 and A1), reconstructions, samples."""

import functools
import itertools
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from omada_jax.errors import UserError
from omada_jax.omada.attack.explore import Exploration, Trail
from omada_jax.reports.figures.drawing import BLUE, ORANGE, png

_CLASSES_SHOWN = 5
# The colours of a path's source and of its targets.
END_COLOURS = ("#009e73", "#cc79a7", "#c9a400")
_PATH_COLOURS = (BLUE, "#00794f", "#b2182b", "#5e3c99", "#1f2937", "#8c510a")


def paths_figure(explorations: Sequence[Exploration], by_nearest: bool = False) -> bytes:
    """For each path: the latent map, the decoded strip with its labels, and Mixup beside it.

    `by_nearest` says that the strips hold the real images nearest to the paths' points.
    """
    explorations = _listed(explorations)
    blended = "features blended (nearest photos)" if by_nearest else "pixels and labels blended"
    figure = Figure(figsize=(12.5, 2.6 * len(explorations)), layout="constrained")
    rows = figure.subfigures(len(explorations), 1, squeeze=False)[:, 0]
    for row, found in zip(rows, explorations, strict=True):
        left, middle, right = row.subfigures(1, 3, width_ratios=(1, 2, 2))
        draw_map(left.add_subplot(), found)
        classes, title = found.main_classes(_CLASSES_SHOWN), _attack_title(found, by_nearest)
        _draw_trail(middle, found, found.attack, classes, title, BLUE)
        _draw_trail(right, found, found.mixup, classes, f"Mixup: {blended}", ORANGE)
    return png(figure)


def map_figure(explorations: Sequence[Exploration], by_nearest: bool = False) -> bytes:
    """Several paths on one map, with their strips beside it: Figure A1.

    Give it what `Explorer.on_one_map` or `Explorer.overview` returns. Of the last path it draws
    Mixup's blend, and of the others the attack.
    """
    *attacked, last = _listed(explorations)
    if not all(np.array_equal(found.map_positions, last.map_positions) for found in attacked):
        raise UserError("These paths have different maps. Pass them to explorer.on_one_map first.")
    drawn = [
        (found, found.attack, _attack_title(found, by_nearest), colour)
        for found, colour in zip(attacked or [last], itertools.cycle(_PATH_COLOURS))
    ]
    source, target = (
        class_label(last.class_names, k) for k in (last.source_class, last.target_class)
    )
    title = f"Mixup: {source} → {target}" + " (nearest photos)" * by_nearest
    drawn.append((last, last.mixup, title, ORANGE))

    columns = 1 if len(drawn) < 3 else 2
    rows = -(-len(drawn) // columns)
    figure = Figure(figsize=(5.6 + 4.8 * columns, 2.9 * rows), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(5.6, 4.8 * columns))[0]
    axes, classes = left.add_subplot(), np.unique(last.map_labels).tolist()
    _draw_clusters(axes, last, classes)
    for panel, (found, trail, title, colour) in zip(
        right.subfigures(rows, columns, squeeze=False).flat, drawn, strict=False
    ):
        _draw_path(axes, trail, colour, "-" if trail is found.attack else "--")
        axes.plot(*trail.positions[-1], "*", color=colour, markersize=13, zorder=5)
        _draw_trail(panel, found, trail, classes, title, colour)
    return png(figure)


def draw_map(axes: Axes, found: Exploration) -> None:
    """Training codes by class, with both paths. A ring marks the start."""
    x, y = found.map_positions.T
    for label, colour in zip(found.named_classes, END_COLOURS, strict=False):
        own = found.map_labels == label
        name = " " + class_label(
            found.class_names, label
        )  # A legend skips names that start with _.
        axes.scatter(x[own], y[own], s=5, color=colour, linewidths=0, label=name, zorder=2)
    axes.scatter(x, y, s=3, color="#d1d5db", linewidths=0, zorder=1)
    _draw_path(axes, found.mixup, ORANGE, "--")
    _draw_path(axes, found.attack, BLUE, "-")
    axes.set(xticks=[], yticks=[])
    axes.set_title("Latent space", loc="left", fontsize=10)
    legend = axes.legend(fontsize=7, markerscale=2, handletextpad=0, loc="best", framealpha=0.6)
    for text in legend.get_texts():
        text.set_parse_math(False)


def reconstructions_figure(images: np.ndarray, rebuilt: np.ndarray) -> bytes:
    figure = Figure(figsize=(9, 2.2), layout="constrained")
    rows = (("Held-out images", images), ("Encoded and decoded", rebuilt))
    for axes, (title, shown) in zip(figure.subplots(2), rows, strict=True):
        show_images(axes, shown)
        axes.set_title(title, loc="left", fontsize=10)
    return png(figure)


def samples_figure(
    images: np.ndarray, soft_labels: np.ndarray, class_names: Sequence[str]
) -> bytes:
    """Samples of an OMADA set, each with its two likeliest classes."""
    rows = -(-len(images) // 8)
    figure = Figure(figsize=(10, 1.55 * rows), layout="constrained")
    for index, (image, label) in enumerate(zip(images, soft_labels, strict=True)):
        axes = figure.add_subplot(rows, 8, index + 1)
        show_images(axes, image[None])
        lines = [f"{class_label(class_names, k)} {label[k]:.0%}" for k in np.argsort(-label)[:2]]
        axes.set_xlabel("\n".join(lines), fontsize=7.5, parse_math=False)
    return png(figure)


def show_images(axes: Axes, images: np.ndarray) -> None:
    """Side by side, with image i centred on x = i."""
    strip = np.concatenate(list(images), axis=1)
    extent = (-0.5, len(images) - 0.5, images.shape[1] / images.shape[2], 0)
    rgb = np.broadcast_to(strip, (*strip.shape[:2], 3))
    axes.imshow(rgb, interpolation="nearest" if images.shape[1] <= 64 else "auto", extent=extent)
    axes.set(xticks=[], yticks=[])


def class_label(class_names: Sequence[str], label: int) -> str:
    """The number stays legible when the font lacks the name's script."""
    name = class_names[label]
    name = name if len(name) <= 14 else name[:13] + "…"
    return name if name.isascii() else f"{label}: {name}"


def _listed(explorations: Sequence[Exploration] | Exploration) -> list[Exploration]:
    listed = [explorations] if isinstance(explorations, Exploration) else list(explorations)
    if not listed:
        raise UserError("There are no paths to draw.")
    return listed


def _attack_title(found: Exploration, by_nearest: bool) -> str:
    name = functools.partial(class_label, found.class_names)
    title = f"OMADA: {name(found.source_class)} → {found.goal(name)}"
    return textwrap.fill(title + " (nearest photos)" * by_nearest, 54)


def _draw_clusters(axes: Axes, found: Exploration, classes: list[int]) -> None:
    colours = colormaps["tab10"](np.searchsorted(classes, found.map_labels) % 10)
    x, y = found.map_positions.T
    axes.scatter(x, y, s=7, color=colours, alpha=0.55, linewidths=0)
    middles = np.stack([np.median(found.map_positions[found.map_labels == k], 0) for k in classes])
    places = middles + 0.45 * (middles - middles.mean(axis=0))  # Outwards, where no path runs.
    places = places if found.map_anchors is None else 1.17 * found.map_anchors
    axes.update_datalim(places)
    for index, (label, (x, y)) in enumerate(zip(classes, places, strict=True)):
        edge = colormaps["tab10"](index % 10)
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": edge}
        name = class_label(found.class_names, label)
        axes.text(x, y, name, ha="center", va="center", size=9, bbox=box, parse_math=False)
    axes.set(xticks=[], yticks=[])
    axes.margins(0.12)
    view = ", as the latent classifier sees it" if found.map_anchors is not None else ""
    axes.set_title(f"Latent space{view}", loc="left", fontsize=10)
    axes.set_xlabel(
        "A path starts at a ring and ends at a star. Each dot on it is a frame.", size=8
    )


def _draw_path(axes: Axes, trail: Trail, colour: str, line: str) -> None:
    axes.plot(*trail.positions.T, "." + line, color=colour, linewidth=1.6, zorder=4)
    axes.plot(*trail.positions[0], "o", color="black", fillstyle="none", markersize=8, zorder=5)


def _draw_trail(
    figure: SubFigure,
    found: Exploration,
    trail: Trail,
    classes: list[int],
    title: str,
    colour: str,
) -> None:
    top, bottom = figure.subplots(2, height_ratios=(1, max(2.4, 0.35 * len(classes))))
    show_images(top, trail.images)
    top.set_title(title, loc="left", fontsize=10, color=colour, parse_math=False)
    labels = colormaps["Reds"](trail.soft_labels[:, classes].T)
    # Black is an even split among three classes, or more.
    entropy = colormaps["Greys"](trail.entropy[None] / np.log(min(3, len(found.class_names))))
    bottom.imshow(np.concatenate([labels, entropy]), aspect="auto", interpolation="nearest")
    names = [*(class_label(found.class_names, k) for k in classes), "entropy"]
    bottom.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    is_attack = trail is found.attack
    ticks = [str(value) if is_attack else f"{value:.1f}" for value in trail.progress]
    every = -(-len(ticks) // 12)
    bottom.set_xticks(range(0, len(ticks), every), ticks[::every], fontsize=8)
    step = "attack step" + " (the path never reaches its target)" * (not found.arrived)
    bottom.set_xlabel(step if is_attack else "weight of the second image", fontsize=8)
