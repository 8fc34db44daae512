"""Follows the recipe for a new source in docs/development.md."""

import math

import pytest

from netmon_agent.sources.base import Reading
from netmon_agent.sources.registry import SOURCES
from tests.agent.fake_sysfs import add_device, read_once, status, write
from tests.recipes import example_module


@pytest.fixture
def optics(tmp_path, monkeypatch):
    module = example_module("OpticsSource", monkeypatch)
    monkeypatch.setattr("netmon_agent.sampler.SOURCES", [f"{module.__name__}:OpticsSource", *SOURCES])
    add_device(tmp_path, "mlx5_0")
    add_device(tmp_path, "mlx5_1")
    return module.OpticsSource


@pytest.mark.usefixtures("optics")
def test_a_new_source_adds_values_to_the_ports_that_another_found(tmp_path):
    assert status(read_once(tmp_path), "optics").state == "absent"
    write(tmp_path / "class/optics", {"mlx5_0": "-2.5 7", "mlx5_9": "-1.0 0"})
    report = read_once(tmp_path)
    first, second = report.ports
    assert (first.gauges, first.counters["fec_uncorrectable"]) == ({"receive_power_dbm": -2.5}, 7)
    assert (second.gauges, first.counters["symbol_error"], status(report, "optics").state) == ({}, 0, "ok")


@pytest.mark.usefixtures("optics")
def test_a_new_source_that_fails_costs_only_its_own_values(tmp_path):
    write(tmp_path / "class/optics", {"mlx5_0": "junk"})
    report = read_once(tmp_path)
    assert (status(report, "optics").state, status(report, "rdma").state, len(report.ports)) == ("failed", "ok", 2)


def test_added_values_neither_replace_a_ports_own_nor_invalidate_the_report(optics, tmp_path):
    gauges = {"dark": -math.inf} | {f"g{n}": 1.0 for n in range(99)}
    counters = {"symbol_error": 5, "negative": -1}
    optics.read = lambda *_: Reading(port_counters={"mlx5_0/1": counters}, port_gauges={"mlx5_0/1": gauges})
    port = read_once(tmp_path).ports[0]
    assert (port.counters["symbol_error"], "negative" in port.counters, len(port.gauges)) == (0, False, 64)
