"""Switches and adapters with odd firmware, and nodes with no agent."""

from __future__ import annotations

from collections.abc import Iterator

from netmon.base.hostlists import brief
from netmon.model.health import Finding
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.firmware import mixed_firmware
from netmon.rules.registry import audit_rule


@audit_rule
def firmware(survey: Survey) -> Iterator[Finding]:
    return mixed_firmware(survey.devices, "warning")


@audit_rule
def nodes_without_agents(survey: Survey) -> Iterator[Finding]:
    """It is `info`, since most fabrics also hold storage and management servers."""
    if nodes := survey.nodes_without_agents:
        yield Finding(
            id="coverage_lost:no_agent",
            kind="coverage_lost",
            severity="info",
            affected=nodes,
            summary=f"No agent has reported from {len(nodes)} of the fabric's {len(survey.topology.nodes)} nodes, so "
            f"their GPUs and their firmware are not checked: {brief(nodes)}",
            next_step="Start netmon-agent run on those that run jobs.",
        )
