"""What a carrier can do for a thread, and what that would cost."""

import math

from msgspec import Struct

from keepwarm.core.records import Rates, Usage


class Offer(Struct, frozen=True, gc=False, kw_only=True):
    """The ping that a carrier could send after one call."""

    ping: Usage  # what it should be billed: `read` is the prefix that it keeps
    rates: Rates | None  # None for an unknown model, with the reason in `unfit`
    once: Usage = Usage()  # written besides, by a pause's first ping alone
    kind: str = ""  # carrier, route, model and client version: the unit of trust
    credential: str = ""  # a fingerprint, never the key
    entry: str = ""  # threads with the same value share one cache entry, and so one ping
    lifetimes: tuple[float, float] = (300.0, 3600.0)  # surely alive this long, on the short and long tier
    outlives: float = 0.0  # may be alive this long unaided, if that is longer
    asked_long: bool | None = None  # the tier that the request asked for, where known
    upload: float = 0.0  # seconds that sending the ping may take
    compacts_at: float = math.inf  # when the client will replace this prefix by itself
    unfit: str = ""  # why no ping can follow this call
    barred: str = ""  # why none may go for now; a `Barred` event changes it


def served_long(usage: Usage, asked_long: bool | None, was_long: bool | None) -> bool:
    """Whether the entry is on the long tier. The bill decides, as a read never upgrades an entry."""
    if usage.written:
        return not usage.write_5m
    known = [tier for tier in (asked_long, was_long) if tier is not None]
    return bool(known) and all(known)


class Stakes(Struct, frozen=True, gc=False):
    """One pause's economics, in dollars."""

    ping: float = 0.0
    miss: float = 0.0  # a ping that rewrites the prefix
    saving: float = 0.0  # a bridged return
    max_pings: int = 0
    once: float = 0.0


def premium(rates: Rates, long: bool) -> float:
    """What writing a token costs over reading it."""
    return (rates.write_1h if long else rates.write_5m) - rates.read


def stakes(offer: Offer, long: bool) -> Stakes:
    rates = offer.rates
    if rates is None or rates.read <= 0:
        return Stakes()
    ping, saving = rates.cost(offer.ping), max(0.0, offer.ping.read * premium(rates, long))
    # The nudge keeps 23.999999999999996 from costing a ping.
    cap, once = max(0, int(premium(rates, long) / rates.read + 1e-9)), rates.cost(offer.once)
    return Stakes(ping, ping + once + saving, saving, cap, once)
