from itertools import permutations

import pytest
from msgspec.structs import replace

from keepwarm.store import Store
from tests.support.logs import T0, call


@pytest.fixture
def store():
    with Store.open() as store:
        yield store


@pytest.mark.parametrize("order", [*permutations(range(4))])
def test_every_sighting_of_a_call_gives_the_same_row_in_any_order(store, order):
    live = call(1, id="a", session="guess", read=9, output=50, route="gateway", shape="wire")
    logged = call(0, id="a", read=9, output=50, project="/p", trigger="tool", asks=True, shape="log")
    partial = call(0, id="a", read=9, output=9, project="/p", trigger="tool", asks=True, shape="log")
    sightings = [
        lambda: store.add_calls([live]),
        lambda: store.add_logged([logged]),
        lambda: store.add_logged([partial]),
        lambda: store.add_logged([replace(logged, session="fork")], copies=True),
    ]
    for each in order:
        sightings[each]()
    assert list(store.calls()) == [replace(logged, start=live.start, end=live.end, route="gateway")]


@pytest.mark.parametrize("log_first", [False, True])
def test_a_call_whose_log_has_no_provider_id_still_counts_once(store, log_first):
    live = [call(at, id=f"resp{at}", read=8000, input=900) for at in (0, 5)]
    logged = [call(at - 0.3, id=f"local:{at}", read=8000, input=900, project="/p") for at in (0, 5)]
    steps = [lambda: store.add_calls(live), lambda: store.add_logged(logged)]
    for step in (steps[::-1] if log_first else steps) * 2:
        step()
    assert [(each.start - T0, each.project) for each in store.calls()] == [(0, "/p"), (5, "/p")]


def test_calls_that_only_look_alike_stay_apart(store):
    store.add_calls([call(0, id="live", read=8000)])
    store.add_logged(
        [
            call(0, id="named", read=8000),
            call(0, id="local:size", read=8001),
            call(200, id="local:late", read=8000),
        ]
    )
    assert len(list(store.calls())) == 4
