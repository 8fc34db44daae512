"""Makes sure that a probe's traffic takes the path that was asked for, and says in the result which it took."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from netmon.base.hostlists import brief
from netmon.model.racks import Rack, racks_text
from netmon.model.scaling import Scaling
from netmon_agent.probes.session import RankFailure

_BETWEEN_NODES = "P2P/MNNVL"
_QUEUE_SETTINGS = ("NCCL_IB_SL", "NCCL_IB_TC")


def check_nvlink_is_possible(backend: str, racks: list[Rack]) -> None:
    if backend != "nccl":
        raise RankFailure("--nvlink needs NCCL and GPUs, and these ranks run on Gloo")
    if len(racks) > 1:
        raise RankFailure(f"NVLink does not join {racks_text(racks)}: probe each domain by itself")


def check_transports(transports: Collection[str], nvlink: bool) -> None:
    """Takes the transports of a task on several nodes. Rates of the two paths together would blame a sound node."""
    if not nvlink and _BETWEEN_NODES in transports:
        raise RankFailure(
            "NCCL used multi-node NVLink although the probe turned it off, so the rates are not the network's: "
            "look for an NCCL plugin or a wrapper of the probe's Python that sets NCCL_MNNVL_ENABLE"
        )
    if nvlink and (_BETWEEN_NODES not in transports or any(own.startswith("NET") for own in transports)):
        raise RankFailure(
            f"NCCL did not keep to NVLink between the nodes (its log shows {', '.join(sorted(transports)) or 'no path'}"
            "): check that they share an NVLink domain (nvidia-smi -q), that nvidia-imex runs, "
            "and that neither NCCL_CUMEM_ENABLE nor NCCL_P2P_DISABLE rules it out"
        )


def add_settings(result: Scaling, by_node: Mapping[str, Mapping[str, str]]) -> None:
    """Adds NCCL's settings, and a note where they may have put the probe in another queue than the jobs."""
    for name in sorted({name for own in by_node.values() for name in own}):
        values = {node: own.get(name, "unset") for node, own in by_node.items()}
        result.settings[name] = " or ".join(kinds := sorted(set(values.values())))
        if len(kinds) > 1:
            where = (f"{kind} on {brief(node for node in values if values[node] == kind)}" for kind in kinds)
            result.notes.append(f"{name} differs between the nodes: it is {', and '.join(where)}.")
    if any("NET/IB" in (run.transport or "") for run in result.runs) and result.settings.keys().isdisjoint(
        _QUEUE_SETTINGS
    ):
        result.notes.append(
            "Neither NCCL_IB_SL nor NCCL_IB_TC was set. If your jobs set one, their traffic may take another queue "
            "and route: set it in the same way for this command."
        )
