import itertools

import pytest

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.model.collectives import hypercube, round_robin


@pytest.mark.parametrize("text", ["b[3-4],a01", "b[3,4], a01\n", "b3 b4\na01", "b[3-4],a01,b3"])
def test_a_hostlist_keeps_its_order_however_it_is_typed(text):
    assert hostlists.expand(text) == ["b3", "b4", "a01"]


@pytest.mark.parametrize("text", ["", "a[1-", "a[9-1]", "a[1-99999999999]", "a[1-999]b[1-999]c[1-999]", "a[x]"])
def test_a_bad_or_endless_hostlist_is_refused(text):
    with pytest.raises(InputError, match="hostlist"):
        hostlists.expand(text)


@pytest.mark.parametrize("count", range(2, 10))
def test_rounds_seat_nobody_twice(count):
    players = range(count)
    every_pair = round_robin(players)
    assert sorted(itertools.chain(*every_pair)) == list(itertools.combinations(players, 2))
    assert len(every_pair) == count - 1 + count % 2
    assert {player for pairs in hypercube(players) for pair in pairs for player in pair} == set(players)
    for pairs in every_pair + hypercube(players):
        assert len({player for pair in pairs for player in pair}) == 2 * len(pairs)
