"""Forecast chances against what happened, for `savings.py`."""

from statistics import fmean
from typing import NamedTuple

import numpy as np

GROUPS = 8
_SIDE, _LEFT, _TOP = 360, 64, 40
_LOWEST = 0.005
_COLOURS = ("#0072b2", "#d55e00")


class Forecast(NamedTuple):
    chance: float
    returned: bool


class Point(NamedTuple):
    forecast: float
    observed: float
    count: int


def calibrate(forecasts: list[Forecast]) -> list[Point]:
    """Groups of equal size, from the lowest forecasts to the highest."""
    groups = np.array_split(np.array(sorted(forecasts), dtype=float), GROUPS)
    return [Point(fmean(group[:, 0]), fmean(group[:, 1]), len(group)) for group in groups]


def _place(forecast: float, observed: float) -> tuple[int, int]:
    across, up = (1 - np.log(max(chance, _LOWEST)) / np.log(_LOWEST) for chance in (forecast, observed))
    return round(_LEFT + across * _SIDE), round(_TOP + (1 - up) * _SIDE)


def draw(curves: dict[str, list[Point]]) -> str:
    """An SVG on log scales, where a perfect forecast lies on the diagonal."""
    right, bottom, middle = _LEFT + _SIDE, _TOP + _SIDE, _LEFT + _SIDE // 2
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 450 450" width="450" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">',
        '<rect width="450" height="450" fill="white"/>',
        f'<text x="{middle}" y="22" font-size="14">Chance of a return in each ping\'s window</text>',
        f'<text x="{middle}" y="{bottom + 38}">Forecast</text>',
        f'<text transform="translate(18 {_TOP + _SIDE // 2}) rotate(-90)">Observed</text>',
        f'<path d="M{_LEFT} {bottom}L{right} {_TOP}" stroke="#777" stroke-dasharray="4"/>',
    ]
    for tick in (0.01, 0.03, 0.1, 0.3, 1):
        x, y = _place(tick, tick)
        parts += [
            f'<path d="M{x} {_TOP}V{bottom}M{_LEFT} {y}H{right}" stroke="#ddd"/>',
            f'<text x="{x}" y="{bottom + 18}">{tick:.0%}</text>',
            f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{tick:.0%}</text>',
        ]
    for index, ((name, curve), colour) in enumerate(zip(curves.items(), _COLOURS, strict=True)):
        places = [_place(point.forecast, point.observed) for point in curve]
        line = " ".join(f"{x},{y}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in places]
        parts.append(
            f'<text x="{_LEFT + 80}" y="{_TOP + 24 + 18 * index}" fill="{colour}">{name} tier</text>'
        )
    return "\n".join([*parts, "</svg>\n"])
