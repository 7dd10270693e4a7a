"""The ledger's rows, added up. Money, subscription use and dry-run estimates never share a total."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date

from keepwarm.core.records import PingRecord, Rescue
from keepwarm.store import Store

Entry = PingRecord | Rescue

GROUPINGS: dict[str, Callable[[Entry], str]] = {
    "day": lambda entry: date.fromtimestamp(entry.at).isoformat(),
    "project": lambda entry: entry.project,
    "model": lambda entry: entry.model,
    "session": lambda entry: entry.session,
}


@dataclass(slots=True)
class Totals:
    saved_usd: float = 0.0
    ping_usd: float = 0.0
    forecast_saved_usd: float = 0.0
    rescues: int = 0
    pings: int = 0  # that were billed, or may have been
    rewrote: int = 0
    rewrote_usd: float = 0.0
    unconfirmed: int = 0
    unconfirmed_usd: float = 0.0
    failed: int = 0
    setbacks: int = 0  # writes that pings may have caused, already taken off `saved_usd`
    setback_usd: float = 0.0

    @property
    def net_usd(self) -> float:
        return self.saved_usd - self.ping_usd

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Rescue):
            self.saved_usd += entry.usd
            if entry.usd < 0:
                self.setbacks += 1
                self.setback_usd -= entry.usd
            else:
                self.rescues += 1
        elif entry.outcome == "failed":
            self.failed += 1
        else:
            self.pings += 1
            self.ping_usd += entry.usd
            self.forecast_saved_usd += entry.forecast_usd
            if entry.outcome == "rewrote":
                self.rewrote += 1
                self.rewrote_usd += entry.usd
            elif entry.outcome != "read":
                self.unconfirmed += 1
                self.unconfirmed_usd += entry.usd


@dataclass
class Book:
    name: str
    title: str
    entries: list[Entry] = field(default_factory=list)  # in time order
    total: Totals = field(default_factory=Totals)

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.total.add(entry)

    @property
    def projects(self) -> dict[str, str]:
        """By session."""
        return {entry.session: entry.project for entry in self.entries if entry.project}

    def by(self, grouping: str) -> dict[str, Totals]:
        """Days in order; anything else from the largest gain to the largest loss."""
        groups: defaultdict[str, Totals] = defaultdict(Totals)
        for entry in self.entries:
            groups[GROUPINGS[grouping](entry)].add(entry)
        if grouping == "day":
            return dict(groups)
        return dict(sorted(groups.items(), key=lambda group: -group[1].net_usd))


def excerpt(grouping: str, groups: dict[str, Totals], rows: int) -> dict[str, Totals]:
    """The latest days. Of anything else, both ends, so that a loss is as hard to miss as a gain."""
    items = list(groups.items())
    head = 0 if grouping == "day" else rows // 2
    return dict(items[:head] + items[head - rows :])


@dataclass
class Ledger:
    since: float
    turned_on: float | None = None  # when the first real ping left, whatever `since` is
    billed: Book = field(default_factory=lambda: Book("billed", "Billed money"))
    plan: Book = field(default_factory=lambda: Book("plan", "On a subscription: list-price equivalents"))
    dry_run: Book = field(default_factory=lambda: Book("dry_run", "Dry-run estimate: no ping was sent"))

    @property
    def books(self) -> list[Book]:
        """Those with something in them."""
        return [book for book in (self.billed, self.plan, self.dry_run) if book.entries]


def _entries(store: Store, since: float, dry: bool) -> list[Entry]:
    pings = (ping for ping in store.pings(since, dry) if ping.outcome != "dropped")
    rescues = (rescue for rescue in store.rescues(since, dry) if rescue.usd)  # zero when withdrawn
    entries: list[Entry] = [*pings, *rescues]
    return sorted(entries, key=lambda entry: entry.at)


def read_ledger(store: Store, since: float = 0.0) -> Ledger:
    ledger = Ledger(since)
    # A rescue goes in the book of the pings that earned it, and those may be older than `since`.
    books: dict[tuple[str, str], Book] = {}
    for entry in _entries(store, 0.0, dry=False):
        thread = entry.session, entry.agent
        if isinstance(entry, PingRecord):
            books[thread] = ledger.plan if "plan" in entry.kind.split() else ledger.billed
            ledger.turned_on = ledger.turned_on or entry.at
        if entry.at >= since:
            books.get(thread, ledger.billed).add(entry)
    for entry in _entries(store, since, dry=True):
        ledger.dry_run.add(entry)
    return ledger
