"""A made-up /sys, laid out as the kernel does it."""

import os
import shutil
import time

import msgspec

from netmon.model.report import Report
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings

LINK = {
    "state": "4: ACTIVE",
    "phys_state": "5: LinkUp",
    "rate": "400 Gb/sec (4X NDR)",
    "link_layer": "InfiniBand",
    "gids/0": "fe80:0000:0000:0000:0002:c903:0000:1001",
}
STANDARD = ("port_xmit_data", "port_rcv_data", "port_xmit_wait", "symbol_error", "link_downed", "port_xmit_packets")


def write(folder, files):
    """Each file changes in one step, as in sysfs."""
    for name, value in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = folder.parent / ".draft"
        draft.write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())
        draft.replace(path)


def add_device(root, name, files=None, counters=STANDARD, function=None):
    """Returns its port's folder. `function` is a PCI address."""
    device = root / "class/infiniband" / name
    write(device / "ports/1", LINK | {f"counters/{counter}": 0 for counter in counters} | (files or {}))
    if function:
        (root / "devices/bridge" / function).mkdir(parents=True, exist_ok=True)
        (device / "device").symlink_to(root / "devices/bridge" / function)
    return device / "ports/1"


def hang(path):
    """Opening a pipe blocks, as a call into a stuck driver does. Returns what releases it."""
    path.unlink()
    os.mkfifo(path)

    def release():
        writer = os.open(path, os.O_RDWR)
        write(path.parent, {path.name: 0})
        os.close(writer)

    return release


def sampler_of(root, patience_seconds=20, **settings):
    return Sampler(msgspec.convert({"node": "n1", **settings}, AgentSettings), root, patience_seconds)


def read_once(root, **settings):
    with sampler_of(root, **settings) as sampler:
        return as_received(sampler.read())


def as_received(report):
    """Decoding checks every limit that the collector will."""
    return msgspec.json.decode(msgspec.json.encode(report), type=Report)


def status(report, name):
    return next(source for source in report.sources if source.name == name)


def eventually(check, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def add_adapter(root, name, address, parent=None, files=None):
    """Adds a device with its PCI function and driver. `parent` is the address of a virtual function's physical one."""
    port = add_device(
        root, name, {"gids/0": f"fe80:0000:0000:0000:0002:c903:{address[5:7]}00:000{address[-1]}"}, function=address
    )
    function = root / "devices/bridge" / address
    write(port, files or {})
    write(function, {"class": "0x020700"})
    (function / "infiniband" / name).mkdir(parents=True, exist_ok=True)
    bind(function, "mlx5_core")
    if not (listed := root / "bus/pci/devices" / address).is_symlink():
        listed.parent.mkdir(parents=True, exist_ok=True)
        listed.symlink_to(function)
        if parent:
            physical = function.with_name(parent)
            physical.mkdir(exist_ok=True)
            (function / "physfn").symlink_to(physical)
            (physical / f"virtfn{len(list(physical.glob('virtfn*')))}").symlink_to(function)
    return port


def bind(function, driver):
    (function / "driver").unlink(missing_ok=True)
    if driver:
        (function / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")


def take_away(root, name, how):
    """Removes an RDMA device as the kernel does: to a `pod` or a `vm`, or by `no driver`, `failed` or `off the bus`."""
    device = root / "class/infiniband" / name
    function = (device / "device").resolve()
    shutil.rmtree(device)
    shutil.rmtree(function / "infiniband" / (name if how == "pod" else ""))
    bind(function, {"vm": "vfio-pci", "no driver": None}.get(how, "mlx5_core"))
    if how == "off the bus":
        links = [link for link in function.parent.glob("*/virtfn*") if link.resolve() == function]
        for link in (*links, root / "bus/pci/devices" / function.name):
            link.unlink()
        shutil.rmtree(function)
