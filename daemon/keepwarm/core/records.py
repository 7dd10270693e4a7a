"""The text-free facts that every part of keepwarm shares. Times are Unix seconds."""

from typing import Literal

from msgspec import Struct

Stop = Literal["end_turn", "tool_use", "other"]
Trigger = Literal["human", "tool", "other"]
SignalKind = Literal["exit", "clear", "typing", "focus", "blur", "background", "wakeup", "waiting"]


def thread_id(session: str, agent: str) -> str:
    """A thread is a session's main conversation, or one of its subagents."""
    return f"{session}/{agent}" if agent else session


class Usage(Struct, frozen=True, gc=False):
    """Billed tokens in disjoint parts, whichever way the provider reports them."""

    input: int = 0  # the uncached part alone
    read: int = 0
    write_5m: int = 0  # at the provider's short lifetime (30 minutes on OpenAI)
    write_1h: int = 0  # at its long lifetime (12 hours on OpenAI)
    output: int = 0

    @property
    def written(self) -> int:
        return self.write_5m + self.write_1h

    @property
    def prefix(self) -> int:
        """What the cache holds after the request."""
        return self.read + self.write_5m + self.write_1h

    @property
    def prompt(self) -> int:
        return self.input + self.prefix


class Call(Struct, frozen=True, gc=False, kw_only=True):
    """One request by a client to a model. A ping is never a call."""

    id: str  # the provider's response id where known, so that logs, proxy and plugin agree
    session: str
    agent: str = ""  # empty on the main thread
    project: str = ""  # the working folder
    client: str = "claude-code"  # or codex, opencode, gemini-cli, aider, sdk
    entrypoint: str = "unknown"  # cli (interactive), sdk (headless) or unknown
    start: float
    end: float
    model: str
    usage: Usage
    stop: Stop = "end_turn"
    tool: str = ""  # the last tool that the reply called
    trigger: Trigger = "human"
    asks: bool = False  # the reply ends with a question mark
    compacted: bool = False  # a compaction came just before this call
    side: bool = False  # a title, summary or compaction: billed, but never a return
    route: str = "anthropic"  # or openai, gemini, fireworks, or a name from the config
    effort: str = ""
    shape: str = ""  # a digest of the system prompt and tools, where known
    miss_reason: str = ""  # the API's own word for a miss, where known

    @property
    def thread(self) -> str:
        return thread_id(self.session, self.agent)


class Signal(Struct, frozen=True, gc=False):
    """What a client told us that its log does not hold.

    `value` is the wake-up time for `wakeup` (0 cancels it) and the count of tasks for `background`.
    `waiting` means blocked on a permission prompt or a question.
    """

    at: float
    session: str
    kind: SignalKind
    value: float = 0.0


class Rates(Struct, frozen=True, gc=False):
    """Dollars per token, for one model at one prompt length."""

    input: float
    output: float
    read: float
    write_5m: float
    write_1h: float
    min_tokens: int = 0  # a shorter prefix is not cached

    def cost(self, usage: Usage) -> float:
        return (
            usage.input * self.input
            + usage.read * self.read
            + usage.write_5m * self.write_5m
            + usage.write_1h * self.write_1h
            + usage.output * self.output
        )


class PingRecord(Struct, frozen=True, kw_only=True):
    """A cost in the ledger: written as `sent` before the ping leaves, and again with its outcome."""

    id: str
    at: float
    session: str
    agent: str
    project: str
    model: str
    kind: str  # carrier, route, model and client version
    outcome: Literal["sent", "read", "rewrote", "unconfirmed", "failed", "dropped"]
    usd: float  # by its usage; where that is unknown, what it may have cost
    usage: Usage = Usage()
    forecast_usd: float = 0.0  # the chance of a return in this ping's window times the saving


class Rescue(Struct, frozen=True, kw_only=True):
    """A saving in the ledger: a return that read tokens which only pings had kept."""

    id: str  # the returning call's
    at: float
    session: str
    agent: str
    project: str
    model: str
    gap: float
    pings: int
    tokens: int
    usd: float
