"""The parts of a probe that need PyTorch."""

import pytest

pytestmark = pytest.mark.lab
torch = pytest.importorskip("torch", reason="needs PyTorch, which `make lab` installs")

from netmon_agent.probes.worker import traffic, transfers  # noqa: E402

DEEPEP = {"tokens": 4096, "experts": 256, "top_k": 8, "top_groups": 4, "hot_expert_ratio": 0.0}


@pytest.mark.parametrize("nodes", [2, 4])
def test_routing_has_deepeps_geometry(nodes):
    """With 8 draws among the experts, a token misses a node with this chance."""
    missed = 1.0
    for drawn in range(8):
        missed *= (256 - 256 // nodes - drawn) / (256 - drawn)
    counts = traffic.tokens_for_groups(DEEPEP, nodes, seed=0)
    assert sum(counts) / nodes / 4096 == pytest.approx(1 - missed, abs=0.01)
    assert len(set(counts)) > 1


def test_a_token_goes_to_a_limited_number_of_groups_and_a_hot_expert_draws_them():
    assert sum(traffic.tokens_for_groups(DEEPEP, 16, seed=0)) <= 4 * 4096
    hot = traffic.tokens_for_groups(DEEPEP | {"hot_expert_ratio": 0.9}, 16, seed=0)
    assert hot[0] > 3 * max(hot[1:])


def test_tokens_keep_to_their_rail_and_fp8_carries_its_scales():
    counts = traffic.expert_tokens(DEEPEP, 1, nodes=[0, 0, 1, 1], rails=[0, 1, 0, 1])
    assert [bool(count) for count in counts] == [False, True, False, True]
    assert traffic.token_bytes(7168, fp8=True) / traffic.token_bytes(7168, fp8=False) == 0.515625


def test_one_wrong_word_is_caught(monkeypatch):
    monkeypatch.setattr(transfers.dist, "get_rank", lambda: 0)
    exchange = transfers.Exchange([4096], [4096], torch.device("cpu"), even=True)
    exchange.arm()()
    assert exchange.wrong_sources() == []
    exchange._receive[1000] ^= 1
    assert exchange.wrong_sources() == [0]
