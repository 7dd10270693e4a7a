"""A bounded memory of what the person did lately, across all their sessions."""

from bisect import bisect_right, insort
from collections import OrderedDict
from dataclasses import dataclass, field

from keepwarm.core.records import Call, Signal

MEMORY = 3 * 86_400  # no cue looks further back, so replaying this much restores the memory
BREAK = 300  # a gap this long between two calls of a session is a break
_MAX_SESSIONS = 1024
_MAX_IDS = 4096
_MAX_TIMES = 512


@dataclass(slots=True)
class Session:
    project: str = ""
    attended: bool = False  # a person has made a call in its main thread
    first: float = float("inf")
    last: float = float("-inf")
    last_subagent: float = float("-inf")
    prompts: list[float] = field(default_factory=list)
    breaks: list[tuple[float, float]] = field(default_factory=list)  # when each ended, and its length
    signals: dict[str, Signal] = field(default_factory=dict)  # the latest of each kind


def role(call: Call) -> str:
    if call.agent:
        return "subagent"
    if call.entrypoint == "sdk":
        return "headless"
    return "program" if call.client == "sdk" else "interactive"


def is_prompt(call: Call) -> bool:
    """Whether the call shows that the person was at the keyboard."""
    return call.trigger == "human" and not call.side and role(call) == "interactive"


def count_between(times: list[float], after: float, until: float) -> int:
    return bisect_right(times, until) - bisect_right(times, after)


class Activity:
    """Takes calls slightly out of order, and ignores one that it has just seen."""

    def __init__(self) -> None:
        self.sessions: OrderedDict[str, Session] = OrderedDict()  # the least recently heard of first
        self._ids: OrderedDict[str, None] = OrderedDict()

    def observe(self, call: Call) -> None:
        if call.side or call.id in self._ids:
            return
        self._ids[call.id] = None
        if len(self._ids) > _MAX_IDS:
            self._ids.popitem(last=False)
        if role(call) in ("headless", "program") and call.session not in self.sessions:
            # Programs can open sessions by the thousand, which would push the person's own out.
            return
        session = self._session(call.session)
        if call.agent:
            session.last_subagent = max(session.last_subagent, call.end)
            return
        if session.attended and call.start - session.last > BREAK:
            session.breaks.append((call.start, call.start - session.last))
            del session.breaks[:-_MAX_TIMES]
        session.project = call.project
        session.attended |= role(call) == "interactive"
        session.first = min(session.first, call.start)
        session.last = max(session.last, call.start)
        if is_prompt(call):
            insort(session.prompts, call.start)
            del session.prompts[:-_MAX_TIMES]
        self._forget(call.start - MEMORY)

    def signal(self, signal: Signal) -> None:
        latest = self._session(signal.session).signals
        if signal.kind not in latest or latest[signal.kind].at <= signal.at:
            latest[signal.kind] = signal

    def _session(self, name: str) -> Session:
        if name in self.sessions:
            self.sessions.move_to_end(name)
        else:
            self.sessions[name] = Session()
            if len(self.sessions) > _MAX_SESSIONS:
                self.sessions.popitem(last=False)
        return self.sessions[name]

    def _forget(self, before: float) -> None:
        while len(self.sessions) > 1 and next(iter(self.sessions.values())).last < before:
            self.sessions.popitem(last=False)
