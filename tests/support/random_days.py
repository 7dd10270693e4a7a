"""Random working days, as the requests that clients send."""

from dataclasses import dataclass, field, replace
from random import Random

from tests.support.simulator import Fault, filler, is_ping
from tests.support.timeline import Turn

MODELS = ["claude-opus-5-5", "claude-sonnet-5-5", "claude-fable-5-1", "claude-opus-4-8"]
# The lifetimes of the system prompt's mark and the newest message's. `None` leaves the mark out.
TIERS = [("5m", "5m"), ("1h", "1h"), ("1h", "5m"), (None, "5m"), (None, "1h")]
TWISTS = [
    "shared system",
    "fork",
    "twin",
    "side request",
    "model switch",
    "effort switch",
    "tier switch",
    "compaction",
    "rewind",
]
UNBILLED = [Fault(status=429), Fault(status=529), Fault(status=400), Fault(status=401)]
BILLED = [Fault(rewrite=True), Fault(no_usage=True), Fault(no_refresh=True)]


def _text(text, ttl=None):
    mark = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": text, **mark}


@dataclass
class Session:
    name: str
    header: str  # that names the session; without one, keepwarm recognises it by its prefix
    system: str
    model: str
    tiers: tuple
    at: float
    effort: str = "high"
    texts: list = field(default_factory=list)  # the user's and the model's, in turn

    def turn(self, duration, marked=-1, headers=()):
        messages = [
            {"role": ("user", "assistant")[index % 2], "content": [_text(text)]}
            for index, text in enumerate(self.texts)
        ]
        messages[marked]["content"] = [_text(self.texts[marked], self.tiers[1])]
        body = {
            "model": self.model,
            "max_tokens": 1024,
            "output_config": {"effort": self.effort},
            "system": [_text(self.system, self.tiers[0])],
            "messages": messages,
        }
        return Turn(
            self.at, body, ({self.header: self.name} if self.header else {}) | dict(headers), duration
        )


def _pause(dice, lifetime):
    """Mostly short or worth bridging, and sometimes on the very edge of a lifetime."""
    low, high = dice.choice([(0.01, 0.2), (0.7, 1.02), (1, 2), (1, 4), (2, 8), (0.99, 1.01)])
    return lifetime * dice.uniform(low, high)


def _work(dice, session, twists, turns, copies):
    def now_and_then(twist):
        return twist in twists and dice.random() < 0.3

    for _ in range(dice.randint(2, 7)):
        session.texts.append(filler(dice.randint(20, 3000), f"{session.name} {dice.random()}"))
        duration = dice.choice([1, 3, 20, 90, 290])
        turns.append(session.turn(duration))
        lifetime = 3600 if session.tiers[1] == "1h" else 300
        if now_and_then("twin"):
            twin = replace(session, name=f"{session.name}-twin", at=session.at + _pause(dice, lifetime) / 2)
            turns.append(twin.turn(duration))
            copies.append(replace(twin, texts=[*session.texts, "Done."], at=twin.at + _pause(dice, lifetime)))
        session.texts.append("Done.")
        ended, pause = session.at + duration, _pause(dice, lifetime)
        if now_and_then("fork"):
            name, at = f"{session.name}-{len(turns)}", ended + _pause(dice, lifetime)
            copies.append(replace(session, name=name, at=at, texts=list(session.texts)))
        if now_and_then("side request"):
            recap = replace(session, at=ended + pause * dice.random(), texts=[*session.texts, "Recap."])
            turns.append(recap.turn(5, -2, {"x-claude-code-request-class": "auxiliary"}))
        session.at = ended + pause
        if now_and_then("model switch"):
            session.model = dice.choice(MODELS[:2])
        if now_and_then("effort switch"):
            session.effort = dice.choice(["low", "high"])
        if now_and_then("tier switch"):
            session.tiers = dice.choice(TIERS)
        if now_and_then("compaction"):
            session.texts = []
        if now_and_then("rewind"):
            del session.texts[-2:]


def random_day(seed, twists=()):
    """With no twists, the sessions share no prefix and each only grows."""
    dice, turns, copies = Random(seed), [], []
    common = filler(dice.randint(2_000, 20_000), "common")
    for name in "abcd"[: dice.randint(2, 4)]:
        shared = "shared system" in twists and dice.random() < 0.8
        session = Session(
            name=name,
            header=dice.choice(["x-claude-code-session-id", "x-keepwarm-session", ""]),
            system=common if shared else filler(dice.randint(2_000, 20_000), name),
            model=MODELS[0] if shared else dice.choice(MODELS),
            tiers=dice.choice(TIERS),
            at=dice.uniform(0, 1800),
        )
        _work(dice, session, twists, turns, copies)
    for copy in copies[:3]:
        _work(dice, copy, twists, turns, [])
    return turns


def spoil_pings(provider, seed, faults):
    dice = Random(seed)
    for fault in faults:
        provider.inject(fault, when=lambda record: is_ping(record) and dice.random() < 0.04)
