"""Claude Code's idle compaction: it replaces a large idle prefix shortly before an hour's entry expires."""

import math

from keepwarm.core.records import Call

TOKENS, AFTER_SECONDS = 200_000, 54 * 60


def compacts_at(call: Call, long: bool, floor: int = TOKENS) -> float:
    """When the client will compact the thread if it stays idle, with that setting on."""
    idle = call.client == "claude-code" and not call.agent and call.stop != "tool_use"
    return call.start + AFTER_SECONDS if idle and long and call.usage.prompt >= floor else math.inf
