"""Checks on one real GPU what netmon reads of NVML's fabric state, and that it controls and reports NCCL's path.

Two ranks share the GPU, and each poses as a host of its own. From the checkout: python -m benchmarks.gpu_paths
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pynvml

from netmon_agent.sources import gpu_fabric


def check(what, is_right, seen):
    print(f"{'ok    ' if is_right else 'FAILED'} {what}: {seen}", flush=True)
    return is_right


def fabric_checks():
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    print(pynvml.nvmlDeviceGetName(handle), "with driver", pynvml.nvmlSystemGetDriverVersion())
    for version, structure in ((2, gpu_fabric.InfoV2), (3, gpu_fabric.InfoV3)):
        info = structure(version=version << 24 | ctypes.sizeof(structure))
        try:
            pynvml.nvmlDeviceGetGpuFabricInfoV(handle, ctypes.byref(info))
            code, seen = 0, f"state {info.state}, status {info.status}, mask {info.healthMask:#x}"
        except pynvml.NVMLError as error:
            code, seen = error.value, str(error)
        yield check(f"the driver knows version {version}", code in (0, pynvml.NVML_ERROR_NOT_SUPPORTED), seen)
    fabric = gpu_fabric.read_fabric(handle)
    is_quiet = fabric is None or (fabric.state == "completed" and not fabric.error and not fabric.problems)
    yield check("a sound GPU raises nothing", is_quiet, fabric)
    pynvml.nvmlShutdown()


def probe(folder, *options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    command = [sys.executable, "-m", "netmon_agent", "probe", "alltoall", "--json", "--probe-interface", "lo"]
    command += ["--size", "4M", "--measure-seconds", "0.1", "--deadline", "25", "--force", *options]
    environment = {**os.environ, **group, "NCCL_CONF_FILE": str(folder / "nccl.conf")}
    ranks = [
        subprocess.Popen(
            [*command, "--node", f"host{rank}"],
            env=environment | {"RANK": str(rank), "NCCL_HOSTID": str(rank)},
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    return json.loads(outputs[0])


def path_checks(folder):
    folder.chmod(0o777)  # The workers give up root.
    conf = {"NCCL_DEBUG_FILE": folder / "hidden.log", "NCCL_MNNVL_ENABLE": 1, "NCCL_TOPO_DUMP_FILE": folder / "topo"}
    (folder / "nccl.conf").write_text("".join(f"{name}={value}\n" for name, value in conf.items()))
    result = probe(folder)
    chosen = [run.get("transport") for run in result["runs"]]
    yield check("it measured the network", result["measured"] == "network", result["summary"])
    yield check("NCCL read the nccl.conf", (folder / "topo").exists(), sorted(own.name for own in folder.iterdir()))
    yield check("that did not hide the transport", chosen == ["NET/Socket"], chosen)
    yield check("nor turn NVLink on", result["settings"].get("NCCL_MNNVL_ENABLE") == "0", result["settings"])
    result = probe(folder, "--nvlink")
    yield check("--nvlink gives no verdict on sockets", "log shows NET/Socket" in result["summary"], result["summary"])


def main():
    with tempfile.TemporaryDirectory() as folder:
        results = [*fabric_checks(), *path_checks(Path(folder))]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
