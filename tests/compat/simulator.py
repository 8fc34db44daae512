"""`netmon.sim`, as docs/development.md describes it."""

import inspect

from netmon import sim
from tests.compat.facts import Facts


def _note_signature(facts, subject, function):
    parameters = inspect.signature(function).parameters.values()
    facts.note(subject, f"requires {[p.name for p in parameters if p.default is p.empty]}")
    for place, parameter in enumerate(parameters):
        found = [] if parameter.kind is parameter.KEYWORD_ONLY else [f"place {place}"]
        found += [] if parameter.default is parameter.empty else [f"default {parameter.default!r}"]
        facts.note(f"{subject}({parameter.name})", *found)


def _note_members(facts, subject, value):
    for name in dir(value):
        if not name.startswith("_"):
            member = getattr(value, name)
            if callable(member):
                _note_signature(facts, f"{subject}.{name}", member)
            else:
                facts.note(f"{subject}.{name}", *_type_names(member))


def _type_names(value):
    """Includes the base classes, since NumPy's float is a float."""
    return [kind.__name__ for kind in type(value).__mro__[:-1] if not kind.__module__.startswith(("numpy", "msgspec"))]


def observe_simulator(_):
    facts = Facts()
    facts.note("exports", *(name for name in sim.__all__ if hasattr(sim, name)))
    facts.note("KINDS", *sim.KINDS)
    _note_signature(facts, "scenario", sim.scenario)
    _note_signature(facts, "Cluster", sim.Cluster)
    recording, cluster = sim.scenario(2), sim.Cluster()
    for value in (recording, recording.truth, recording.traits, recording.truth.causes[0], cluster):
        _note_members(facts, type(value).__name__, value)
    facts.note("Cluster.plant returns", *_type_names(cluster.plant("route_imbalance")))
    cluster.start_job(["gpu01", "gpu02"])
    facts.note("Cluster.wire_gbytes_per_s returns", *_type_names(cluster.wire_gbytes_per_s()))
    facts.note_shape("Cluster.pair_gbytes_per_s returns", cluster.pair_gbytes_per_s([("gpu01", "gpu03")]))
    for subject, reports in (("Scenario.reports", recording.reports), ("Cluster.advance", cluster.advance(5, now=5.0))):
        for name in ("node", "boot_id", "time", "simulated", "ports", "switch_ports", "gpus", "jobs"):
            facts.note(f"{subject}[].{name}", *_type_names(getattr(reports[0], name)))
    return facts
