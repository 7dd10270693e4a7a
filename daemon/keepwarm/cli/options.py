"""Options that several commands share."""

import re
import time
from datetime import datetime

import click

_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _since(_context: click.Context, _parameter: click.Parameter, text: str | None) -> float:
    if text is None:
        return 0.0
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([mhdw])", text.strip(), re.IGNORECASE):
        return max(0.0, time.time() - float(match[1]) * _SECONDS[match[2].lower()])
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is neither a span, such as 30d, 12h, 90m or 2w, nor a date, such as 2026-12-01"
        ) from None


# The command receives `since` as Unix seconds, 0.0 when it is not given.
since_option = click.option(
    "--since",
    metavar="WHEN",
    callback=_since,
    help="Count from a span ago (30d, 12h) or from a local date (2026-12-01). Default: all history.",
)
