"""Finds the transports and the settings that NCCL chose, in its NCCL_DEBUG=INFO output."""

from __future__ import annotations

import re

# worker-0:19639:20040 [7] NCCL INFO Channel 07/0 : 8[0] -> 7[7] [receive] via NET/IBext/3/GDRDMA
# worker-1:19437:19859 [2] NCCL INFO Channel 15/0 : 10[2] -> 9[1] via P2P/CUMEM
# A plugin's name may hold spaces: "via NET/AWS Libfabric/0/GDRDMA".
_CHANNEL = re.compile(r" via (?:NET/([^/\n]+)/\d+(\S*)|(P2P/MNNVL|P2P|SHM)\b)")
# NCCL prints this when it first uses a setting, whether that came from the environment or from an nccl.conf.
_SETTING = re.compile(r"\b(NCCL_(?:IB_SL|IB_TC|MNNVL_ENABLE)) set by environment to (-?\d{1,20})")


def transports(log: str) -> set[str]:
    """Returns the transports in a log, such as NET/IB/GDRDMA, NET/Socket, P2P, P2P/MNNVL and SHM."""
    return {
        local or f"NET/{network}" + ("/GDRDMA" if "GDRDMA" in flags else "")
        for network, flags, local in _CHANNEL.findall(log)
    }


def path_settings(log: str) -> dict[str, str]:
    """Returns the settings that decide which links and which of their queues the traffic takes."""
    return dict(_SETTING.findall(log))
