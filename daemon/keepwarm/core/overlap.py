"""How much of a prompt other requests kept warm anyway. The ledger claims none of that."""

from collections.abc import Container, Sequence

from keepwarm.core.records import Call

LIMIT = 20_000


class Entries:
    """For requests whose blocks are known: each cache entry that real requests made, by its digest."""

    def __init__(self) -> None:
        self._entries: dict[int, list[float]] = {}  # most tokens it can hold, lifetime, warm until
        self._passed: set[int] = set()

    def warm(self, chain: Sequence[int], at: float) -> int:
        found = (self._entries[link] for link in self._entries.keys() & chain)
        return int(max((tokens for tokens, _, until in found if until >= at), default=0))

    def pass_over(self, chain: Sequence[int], marked: Sequence[int], at: float) -> None:
        """Pings let a request read past these heads, which it would otherwise have written or refreshed."""
        self._passed.update(marked, [link for link in chain if self.warm([link], at)][-1:])

    def passed(self, chain: Sequence[int], at: float) -> int:
        """The most tokens of a head that would be warm without pings, and may be cold because of them."""
        self._passed = {link for link in self._passed if self.warm([link], at)}
        return self.warm([link for link in chain if link in self._passed], at)

    def size(self, link: int, unknown: int) -> int:
        return int(self._entries[link][0]) if link in self._entries else unknown

    def touch(self, chain: Sequence[int], marks: dict[int, tuple[int, float]], at: float) -> None:
        """`marks` gives each marked link's most tokens and lifetime.

        Every entry along the prompt counts as refreshed: providers may do less, never more.
        """
        for link, (tokens, lifetime) in marks.items():
            size, known_lifetime, until = self._entries.pop(link, (tokens, lifetime, 0.0))
            self._entries[link] = [
                min(size, tokens),
                max(lifetime, known_lifetime if until >= at else 0),
                until,
            ]
        for link in self._entries.keys() & chain:
            entry = self._entries[link]
            entry[2] = max(entry[2], at + entry[1])
        while len(self._entries) > LIMIT:
            del self._entries[next(iter(self._entries))]


class Neighbours:
    """For threads whose blocks are unknown: any other live thread of the client and model may share a head.

    Two threads share no more than the younger one's smallest prompt, even when one is a fork of the other.
    """

    def __init__(self) -> None:
        self._threads: dict[str, tuple[Call, float, int, float]] = {}  # last call, birth, smallest, lifetime

    def observe(self, call: Call) -> None:
        if call.side or not call.usage.prefix:
            return
        last, born, smallest, lifetime = self._threads.pop(
            call.thread, (call, call.start, call.usage.prefix, 3600)
        )
        if call.usage.written:
            lifetime = 3600 if call.usage.write_1h else 300
        last = call if call.start >= last.start else last
        self._threads[call.thread] = last, min(born, call.start), min(smallest, call.usage.prefix), lifetime
        if len(self._threads) > LIMIT // 10:
            del self._threads[next(iter(self._threads))]

    def warm(self, call: Call, besides: Container[str] = ()) -> int:
        _, born, smallest, _ = self._threads.get(call.thread, (call, call.start, call.usage.prefix, 0))
        return max(
            (
                smallest if born > other_born else other_smallest
                for thread, (other, other_born, other_smallest, lifetime) in self._threads.items()
                if thread != call.thread
                and thread not in besides
                and (other.client, other.model.split("[")[0]) == (call.client, call.model.split("[")[0])
                and other_born <= call.start <= other.start + lifetime
            ),
            default=0,
        )
