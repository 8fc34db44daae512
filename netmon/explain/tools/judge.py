"""Adds what the diagnostic tools printed to the scaling document."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.explain.outcome import Outcome
from netmon.explain.tools import adapters, cables, gpus, messages, pci, perftest, roce, xids
from netmon.explain.tools.base import Evidence
from netmon.formats.logs.tools.known import PERFTEST
from netmon.model.health import Finding, worst_first
from netmon.model.logs import Given, Log
from netmon.model.scaling import Scaling
from netmon.model.tools import MAX_ITEMS

JUDGES = (
    *(adapters.judge, cables.judge, gpus.judge_links, gpus.judge_paths),
    *(pci.judge_links, pci.judge_acs, roce.judge, xids.judge, messages.judge),
)
_MAX_FINDINGS = 100


def judge_tools(logs: Sequence[Log], given: Given, doc: Scaling, has_runs: bool) -> list[Outcome]:
    """Returns perftest's outcomes. Where nothing was measured, it sets the summary to what the other tools say."""
    read = [(log.name, log.tools) for log in logs if log.tools]
    evidence = Evidence([(name if len(read) > 1 else None, output) for name, output in read], given)
    doc.notes += [
        f"{name}: only the first {MAX_ITEMS} devices, messages or tests of each kind were read"
        for name, output in read
        if max(output.sizes) > MAX_ITEMS
    ]
    answers = [judge(evidence) for judge in JUDGES]
    facts = list(dict.fromkeys(fact for answer in answers for fact in answer.facts))
    findings = list({own.id: own for answer in answers for own in answer.findings}.values())
    for own in filter(_is_failure, () if has_runs else findings):  # Beside a job's figures, it may be of another day.
        own.severity, doc.failed = "critical", True
    findings = worst_first(findings)
    doc.findings += findings[:_MAX_FINDINGS]
    if len(findings) > _MAX_FINDINGS:
        doc.notes.append(f"Only the worst {_MAX_FINDINGS} of the tools' {len(findings)} findings are shown")
    outcomes = perftest.judge(evidence, doc)
    if has_runs:  # Two adapters that do well say too little of a job to make it healthy.
        facts += [outcome.summary for outcome in outcomes if outcome.verdict != "slow"]
        outcomes = [outcome for outcome in outcomes if outcome.verdict == "slow"]
    has_more = any(log.readings or any(section.transports for section in log.sections) for log in logs)
    if (facts or findings) and not (has_runs or outcomes or has_more or any(own.is_serious for own in doc.findings)):
        lead = facts.pop(0) if facts else findings[0].summary
        doc.summary = f"{lead}. {'It is not certain that anything is at fault' if findings else 'No fault shows'}"
    doc.notes += facts
    return outcomes


def _is_failure(found: Finding) -> bool:
    """True if a device has failed, or perftest ended with an error."""
    return found.severity == "critical" or found.evidence.get("tool") == PERFTEST
