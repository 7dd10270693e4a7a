"""Writes a large, seeded history in Claude Code's format: python -m benchmarks.logs HOME --mb 150

It has the proportions of real use: about 13 kB of log per call, most of it tool results, a line per content
block, subagents, forks, compactions, model changes, and pauses that outlast the cache.
"""

import argparse
import random
from pathlib import Path

from tests.support.logs import ClaudeLog

BYTES_PER_CALL = 13_000
_WORDS = ["self", "return", "the", "value", '"name"', "if", "(index)", "=", "\n   ", "\n", "naïve", "->", "#"]
_MODELS = ("claude-opus-4-8", "claude-sonnet-4-6")


def generate(home: Path, megabytes: float, files: int | None = None, seed: int = 1) -> int:
    """Returns the count of distinct calls written. `files` spreads the bytes over about that many logs."""
    chance = random.Random(seed)
    text = " ".join(chance.choices(_WORDS, k=60_000))
    mean_calls = megabytes * 1e6 / BYTES_PER_CALL / files if files else 60
    written = calls = sessions = 0
    parent = None
    while sessions < files if files else written < megabytes * 1e6:
        sessions += 1
        at, project = sessions * 600.0, f"/home/user/project-{chance.randrange(40)}"
        if parent and chance.random() < 0.25:
            log = ClaudeLog(home, parent.session, f"a{sessions}", project=parent.project)
        elif parent and chance.random() < 0.05:
            log, at = (
                ClaudeLog(home, f"session-{sessions}", project=parent.project).copy(parent),
                at + 864_000,
            )
        else:
            log = parent = ClaudeLog(home, f"session-{sessions}", project=project)
        count = max(1, round(chance.expovariate(1 / mean_calls)))
        _converse(log, at, count, chance, text)
        written += log.save().path.stat().st_size
        calls += count
    return calls


def _converse(log: ClaudeLog, at: float, count: int, chance: random.Random, text: str) -> None:
    def filler(mean: int) -> str:
        begin = chance.randrange(len(text) // 2)
        return text[begin : begin + int(chance.expovariate(1 / mean))]

    model, prefix, tool = _MODELS[0], 0, None
    for number in range(count):
        pause = chance.lognormvariate(0.5, 1) if tool else chance.lognormvariate(4.5, 1.6)
        at, read = at + min(pause, 20_000), prefix if pause < 295 else 0
        if prefix > 180_000:
            log.line("system", at, subtype="compact_boundary").user(at, filler(6000), isCompactSummary=True)
            prefix = read = 0
        if tool:
            output = filler(4800)
            log.result(at, output, toolUseResult={"stdout": output, "stderr": "", "interrupted": False})
        else:
            log.user(at, filler(300), origin={"kind": "human"})
            if chance.random() < 0.02:
                model, read = _MODELS[model == _MODELS[0]], 0
        prefix = (prefix or 20_000) + int(chance.expovariate(1 / 1500)) + 1
        tool = chance.choice(["Bash", "Read", "Edit"]) if chance.random() < 0.85 else None
        name = f"msg_{chance.getrandbits(96):024x}"
        log.request(at, name)
        reply = {
            "model": model,
            "read": read,
            "write": prefix - read,
            "line": {"requestId": f"req{name[3:]}"},
        }
        reply["stop"] = "tool_use" if tool else "end_turn"
        for _ in range(1 + number % 2):
            at += 1
            log.reply(at, name, text=filler(700), output=9, **reply)
        log.reply(at := at + 2, name, text=filler(700), tool=tool, output=400, **reply)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--mb", type=float, default=150)
    parser.add_argument("--files", type=int)
    arguments = parser.parse_args()
    print(f"{generate(arguments.home, arguments.mb, arguments.files):,} calls")
