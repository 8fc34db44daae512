import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmon.base import hostlists
from netmon.base.errors import InputError
from netmon.model.collectives import hypercube, round_robin


@pytest.mark.parametrize("text", ["b[3-4],a01", "b[3,4], a01\n", "b3 b4\na01", "b[3-4],a01,b3"])
def test_a_hostlist_keeps_its_order_however_it_is_typed(text):
    assert hostlists.expand(text) == ["b3", "b4", "a01"]


@pytest.mark.parametrize(
    "text", ["", "a[1-", "a[9-1]", "a[1-99999999999]", "a[1-999]b[1-999]c[1-999]", "a[x]", "a[[1]]"]
)
def test_a_bad_or_endless_hostlist_is_refused(text):
    with pytest.raises(InputError, match="hostlist"):
        hostlists.expand(text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a[9-11]", "a9 a10 a11"),
        ("a[09-10,12]", "a09 a10 a12"),
        ("a[1-2,01]", "a1 a2 a01"),
        ("a,a[1-2]-ib,b7", "a a1-ib a2-ib b7"),
        ("r[1-2]n[1-2],r[3,10]n1", "r1n1 r1n2 r2n1 r2n2 r3n1 r10n1"),
    ],
)
def test_hostlists_are_read_and_written_as_slurm_reads_them(text, names):
    assert hostlists.expand(text) == names.split()
    assert hostlists.compress(reversed(names.split())) == text


@given(st.sets(st.text("ab-0129", min_size=1, max_size=5), min_size=1))
def test_a_compressed_hostlist_expands_to_the_same_names(names):
    assert set(hostlists.expand(hostlists.compress(names))) == names


def test_names_that_the_syntax_cannot_hold_are_only_joined():
    assert hostlists.compress(["a2", "a1", "b[1]"]) == "a1,a2,b[1]"


@pytest.mark.parametrize("count", range(2, 10))
def test_rounds_seat_nobody_twice(count):
    players = range(count)
    every_pair = round_robin(players)
    assert sorted(itertools.chain(*every_pair)) == list(itertools.combinations(players, 2))
    assert len(every_pair) == count - 1 + count % 2
    assert {player for pairs in hypercube(players) for pair in pairs for player in pair} == set(players)
    for pairs in every_pair + hypercube(players):
        assert len({player for pair in pairs for player in pair}) == 2 * len(pairs)
