"""pygal's charts as bare inline SVG. The page's stylesheet colours them, in either scheme."""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element

import pygal
from markupsafe import Markup
from pygal.style import Style

HALF, FULL = 500, 1060  # widths
_STEPS = (60, 300, 600, 1800, *(hours * 3600 for hours in (1, 2, 3, 6, 12, 24, 48, 96, 168, 336, 672, 2184)))


def new(kind: Any, **options: Any) -> Any:
    config = pygal.Config(
        width=HALF,
        height=250,
        margin=6,
        margin_right=26,
        show_legend=False,
        truncate_label=-1,
        min_scale=3,
        max_scale=6,
        js=[],
        css=[],
        no_prefix=True,
        disable_xml_declaration=True,
        style=Style(label_font_size=12, value_font_size=12),
    )
    return kind(config, **options)


def mark(value: object, role: str, tip: str) -> dict[str, object]:
    """A dot or bar, with a class for the stylesheet and a tooltip."""
    return {"value": value, "node": {"class": role}, "tooltip": tip}


def steps(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """A line that holds each level until the next point."""
    corners = (corner for (_, level), (x, y) in pairwise(points) for corner in ((x, level), (x, y)))
    return [points[0], *corners]


def ticks(values: Iterable[float], label: Callable[[float], str]) -> list[dict[str, object]]:
    return [{"value": value, "label": label(value)} for value in values]


def time_ticks(start: float, end: float, most: int) -> list[dict[str, object]]:
    """Round local times between the two."""
    step = next((step for step in _STEPS if (end - start) / step < most), (end - start) / (most - 1))
    midnight = datetime.fromtimestamp(start).replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    first, last = math.ceil((start - midnight) / step), math.floor((end - midnight) / step)

    def label(at: float) -> str:
        if step >= 86_400:
            return day(at + 7200)  # a clock change must not show the day before
        return f"{datetime.fromtimestamp(at):{'%H:%M' if end - start < 86_400 else '%a %H:%M'}}"

    return ticks((midnight + index * step for index in range(first, last + 1)), label)


def day(at: float) -> str:
    moment = datetime.fromtimestamp(at)
    return f"{moment.day} {moment:%b}"


def render(chart: Any, name: str, description: str) -> Markup:
    def bare(root: Element) -> Element:
        for parent in list(root.iter()):
            # Scripts, styles and comments go, and so do tooltips that only repeat an axis label.
            titled = parent is root or parent.get("class") == "guides"
            parent[:] = [
                child
                for child in parent
                if isinstance(child.tag, str)
                and child.tag not in ("defs", "desc")
                and not (titled and child.tag == "title")
            ]
        root.attrib.pop("id")
        root.attrib.update({"class": f"chart {name}", "role": "img", "aria-label": description})
        return root

    chart.add_xml_filter(bare)
    return Markup(chart.render())
