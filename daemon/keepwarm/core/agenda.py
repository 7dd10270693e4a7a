"""When each thread next needs attention."""

import math
from collections import Counter
from heapq import heapify, heappop, heappush

SLOT = 2.0


class Agenda:
    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._due: dict[str, float] = {}
        self._crowd: Counter[int] = Counter()

    def put(self, thread: str, latest: float, slack: float = 0.0) -> float:
        """Book the emptiest moment within `slack` before `latest`, and the latest such."""
        self.remove(thread)
        due = latest
        if slack and self._crowd[int(latest // SLOT)]:
            moments = (latest - step * SLOT for step in range(int(slack // SLOT) + 1))
            due = min(moments, key=lambda moment: self._crowd[int(moment // SLOT)])
        self._due[thread] = due
        self._crowd[int(due // SLOT)] += 1
        heappush(self._heap, (due, thread))
        if len(self._heap) > 2 * len(self._due) + 64:
            self._heap = [(time, name) for name, time in self._due.items()]
            heapify(self._heap)
        return due

    def remove(self, thread: str) -> None:
        if (due := self._due.pop(thread, None)) is not None:
            slot = int(due // SLOT)
            self._crowd[slot] -= 1
            if not self._crowd[slot]:
                del self._crowd[slot]

    def next_due(self) -> float:
        while self._heap and self._due.get(self._heap[0][1]) != self._heap[0][0]:
            heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def pop(self, now: float) -> str | None:
        if self.next_due() > now:
            return None
        thread = heappop(self._heap)[1]
        self.remove(thread)
        return thread
