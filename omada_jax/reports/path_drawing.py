"""One attack path beside Mixup as HTML, frame by frame, with no plotting library involved."""

import base64
import html
import io

import numpy as np
from PIL import Image

from omada_jax.omada.attack.explore import Exploration, Trail
from omada_jax.reports.figures.attack_figure import END_COLOURS
from omada_jax.reports.figures.drawing import BLUE, ORANGE

_CLASSES_SHOWN = 4
_OTHER = "#9ca3af"
_CARD = "width:230px;line-height:1.5"
_CLIPPED = "overflow:hidden;text-overflow:ellipsis;white-space:nowrap"


class Drawing:
    """One path as HTML. Text takes the notebook's colour, so that dark themes work."""

    def __init__(self, found: Exploration):
        self._found = found
        ends = found.named_classes
        self._colours = dict(zip(ends, END_COLOURS, strict=False))
        # The same rows all along the path, so that bars grow and shrink in place.
        self._classes = found.main_classes(_CLASSES_SHOWN)
        self._name_width = min(12, 2 + max(len(found.class_names[k]) for k in self._classes))
        self._trails = ((found.mixup, ORANGE), (found.attack, BLUE))
        self._top_entropy = max(trail.entropy.max() for trail, _ in self._trails) or 1.0
        own = found.map_positions[np.isin(found.map_labels, ends)]
        seen = np.concatenate([own, found.attack.positions, found.mixup.positions])
        self._centre = (seen.min(axis=0) + seen.max(axis=0)) / 2
        self._scale = 210 / (np.ptp(seen, axis=0).max() or 1.0)
        self._backdrop = self._draw_backdrop()

    def source(self) -> str:
        return _image(self._found.source_image, "Source", 84)

    def frame(self, index: int) -> str:
        attack, mixup = self._found.attack, self._found.mixup
        share = mixup.progress[index]
        cards = (
            self._card(attack, index, "OMADA", f"step {attack.progress[index]}", BLUE),
            self._card(mixup, index, "Mixup", f"{share:.0%} target", ORANGE),
            self._map(index),
        )
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="display:flex;flex-wrap:wrap;'
            f'gap:12px 24px;margin-top:8px">{"".join(cards)}</div>'
        )

    def _card(self, trail: Trail, index: int, title: str, note: str, colour: str) -> str:
        bars = "".join(self._bar(k, trail.soft_labels[index, k]) for k in self._classes)
        if trail.seen is not None:
            seen = "".join(self._bar(k, trail.seen[index, k]) for k in self._classes)
            bars = (
                f'<div>Its label</div>{bars}<div style="margin-top:6px">It looks like</div>{seen}'
            )
        entropy = trail.entropy
        curve = np.stack(
            [np.linspace(6, 224, len(entropy)), 40 - 34 * entropy / self._top_entropy], axis=-1
        )
        return (
            f'<div style="{_CARD}"><b style="color:{colour}">{title}</b> · {note}'
            f"{_image(trail.images[index], title, 160)}"
            f'{bars}<div style="margin-top:6px">Entropy {entropy[index]:.2f} nats</div>'
            f'<svg width="230" height="46"><path d="M6 40H224" stroke="{_OTHER}"/>'
            f"{_line(curve, colour)}{_marker(curve[index], colour)}</svg></div>"
        )

    def _bar(self, label: int, probability: float) -> str:
        name = html.escape(self._found.class_names[label])
        return (
            '<div style="display:flex;align-items:center;gap:6px">'
            f'<span title="{name}" style="width:{self._name_width}ch;{_CLIPPED}">{name}</span>'
            '<span style="flex:1;background:#8882"><span style="display:block;height:10px;'
            f'width:{probability:.1%};background:{self._colour(label)}"></span></span>'
            f'<span style="width:38px;text-align:right">{probability:.0%}</span></div>'
        )

    def _map(self, index: int) -> str:
        markers = "".join(
            _marker(self._place(trail.positions[index]), colour) for trail, colour in self._trails
        )
        legend = "".join(
            f'<div style="{_CLIPPED}"><span style="color:{self._colour(label)}">●</span> '
            f"{'Source' if label == self._found.source_class else 'Target'}: "
            f"{html.escape(self._found.class_names[label])}</div>"
            for label in self._colours
        )
        return (
            f'<div style="{_CARD}"><b>Latent map</b><svg width="230" height="230" '
            'style="display:block;margin:4px 0 8px;outline:1px solid #8884">'
            f"{self._backdrop}{markers}</svg>{legend}"
            f'<span style="color:{_OTHER}">●</span> Other classes</div>'
        )

    def _draw_backdrop(self) -> str:
        found = self._found
        points = self._place(found.map_positions)
        groups = [(~np.isin(found.map_labels, found.named_classes), _OTHER, 0.3)]
        groups += [(found.map_labels == k, colour, 0.7) for k, colour in self._colours.items()]
        # A stroke of no length with round caps is a dot, and a thousand make one element.
        dots = "".join(
            f'<path stroke="{colour}" opacity="{opacity}" stroke-width="3" stroke-linecap="round" '
            f'd="{"".join(f"M{x:.0f} {y:.0f}h0" for x, y in points[rows])}"/>'
            for rows, colour, opacity in groups
        )
        return dots + "".join(_line(self._place(t.positions), colour) for t, colour in self._trails)

    def _place(self, positions: np.ndarray) -> np.ndarray:
        return 115 + (positions - self._centre) * self._scale * np.array([1, -1])

    def _colour(self, label: int) -> str:
        return self._colours.get(label, _OTHER)


def _line(points: np.ndarray, colour: str) -> str:
    listed = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{listed}" fill="none" stroke="{colour}" stroke-width="2"/>'


def _marker(point: np.ndarray, colour: str) -> str:
    return f'<circle cx="{point[0]:.1f}" cy="{point[1]:.1f}" r="5" fill="{colour}" stroke="white"/>'


def _image(image: np.ndarray, title: str, side: int) -> str:
    buffer = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(buffer, "png")
    return (
        f'<img alt="{title} image" src="data:image/png;base64,'
        f'{base64.b64encode(buffer.getvalue()).decode()}" style="display:block;width:{side}px;'
        f'height:{side}px;margin:4px 0 8px;object-fit:contain;image-rendering:pixelated">'
    )
