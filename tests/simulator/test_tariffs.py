"""The simulator's prices and the daemon's come from separate tables, so each checks the other."""

from datetime import UTC, datetime

import pytest

from keepwarm.core.records import Usage
from keepwarm.providers.prices import PriceBook
from keepwarm.simulator import tariffs
from keepwarm.simulator.cache import Tokens

PRICED_WRITES = [
    *("claude-fable-5-2", "claude-opus-5-6", "claude-opus-5-5", "claude-opus-5", "claude-sonnet-5-6"),
    *(
        "claude-sonnet-4-6",
        "claude-haiku-5-5",
        "claude-haiku-4-5",
        "gpt-6.3-astra",
        "gpt-6.2-sol",
        "gpt-5.6-sol",
    ),
]
PLAIN_WRITES = [
    "gpt-5.5",
    "gpt-5.4",
    "gemini-4-argon",
    "gemini-3.8-flash",
    "accounts/fireworks/models/kimi-k3",
]
DATE = datetime(2027, 1, 2, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("read", [50_000, 300_000])
def test_both_bill_the_same(read):
    book, daemon, simulator = PriceBook(), {}, {}
    for model in PRICED_WRITES + PLAIN_WRITES:
        written = (3_000, 7_000) if model in PRICED_WRITES else (0, 0)
        usage = Usage(1_100, read, *written, 130)
        daemon[model] = book.rates(model, usage.prompt, DATE).cost(usage)
        simulator[model] = tariffs.cost(model, Tokens(1_100, read, *written, 130))
    assert daemon == pytest.approx(simulator)
