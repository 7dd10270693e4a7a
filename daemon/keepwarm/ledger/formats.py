"""The ledger for programs: JSON fields and CSV rows."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from keepwarm.history.trace import csv_text
from keepwarm.ledger.books import GROUPINGS, Book, Ledger, Totals
from keepwarm.ledger.change import Change


def _numbers(totals: Totals) -> dict[str, float]:
    values = {"net_usd": totals.net_usd} | asdict(totals)
    return {name: round(value, 8) for name, value in values.items()}


def _book(book: Book) -> dict[str, Any]:
    return _numbers(book.total) | {
        f"by_{grouping}": [{grouping: name} | _numbers(each) for name, each in book.by(grouping).items()]
        for grouping in GROUPINGS
    }


def fields(ledger: Ledger, change: Change | None) -> dict[str, Any]:
    """The top level is billed money alone."""
    periods = change and {
        name: asdict(period) | {"lost_share": period.lost_share} for name, period in change._asdict().items()
    }
    return _book(ledger.billed) | {
        "plan": _book(ledger.plan),
        "dry_run": _book(ledger.dry_run),
        "before_and_after": periods,
    }


def csv_rows(ledger: Ledger, grouping: str) -> Iterator[Iterable[str]]:
    yield "book", grouping, *_numbers(Totals())
    for book in ledger.books:
        for name, totals in book.by(grouping).items():
            numbers = _numbers(totals).items()
            cells = (f"{value:.6f}" if field.endswith("_usd") else str(value) for field, value in numbers)
            yield book.name, csv_text(name), *cells
