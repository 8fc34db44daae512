"""The table of the messages that the kernel, OpenSM, Fabric Manager and the diagnostic tools print about a fault.

The first row that matches a line is used, and its group `on` names the device. A row with no meaning is harmless.
The sources are Linux (mlx5's events.c, health.c and cmd.c, and pcie/aer.c), NVIDIA's driver,
OpenSM and perftest.
"""

from __future__ import annotations

import re

from netmon.formats.logs.tools.base import PCI_ADDRESS
from netmon.model.health import Kind, Severity
from netmon.model.tools import Meaning

KERNEL, OPENSM, FABRIC_MANAGER, PERFTEST = "the kernel", "OpenSM", "Fabric Manager", "perftest"
Row = tuple[re.Pattern[str], Meaning | None]

_AT = rf"(?P<on>{PCI_ADDRESS})"
_MLX = rf"mlx[45]_core {_AT}.*?"
_RESET = "Restart the node, and update the adapter's firmware. If it comes back, the adapter needs service."
_COOL = "Check the airflow and the fans. mget_temp and mlxlink -m show the temperatures."
_RESEAT = "Find the device with lspci -s. If the errors go on, reseat it and its riser."
_NVSWITCH = "Drain the node, stop any netmon-agent, reset its GPUs and NVSwitches, and restart nvidia-fabricmanager."
_ADDRESS = "With -R, give the IP address of the server's RDMA adapter, and check with ping that this one reaches it."
_IF_FAILED = "It matters only if a job failed at that time."
_PATH = (
    "Check that both ends use a GID index of the same RoCE version and subnet (show_gids, -x), that their adapters "
    "can ping each other at the full MTU, and on InfiniBand that they share a partition."
)


def _row(
    tool: str, pattern: str, kind: Kind, severity: Severity, problem: str, step: str = "", can_end: bool = False
) -> Row:
    return re.compile(pattern), Meaning(tool, kind, severity, problem, step, can_end)


def _echo(pattern: str, kind: Kind, problem: str, step: str) -> Row:
    return re.compile(pattern), Meaning(PERFTEST, kind, "warning", problem, step, is_echo=True)


def _harmless(pattern: str) -> Row:
    return re.compile(pattern), None


# fmt: off
_KERNEL = (
    _row(KERNEL, rf"SXid \(PCI:{_AT}\): \d+, Fatal", "nvlink_errors", "critical",
         "is an NVSwitch that logged a fatal SXid", _NVSWITCH),
    _row(KERNEL, rf"SXid \(PCI:{_AT}\): \d+, Non-fatal", "nvlink_errors", "info",
         "is an NVSwitch that logged a non-fatal SXid", _IF_FAILED),
    _row(KERNEL, rf"NVRM: .*?{_AT}.*fallen off the bus", "pcie_degraded", "critical",
         "is a GPU that has fallen off the PCIe bus", "Reboot. If it comes back, the GPU or its riser needs service."),
    _row(KERNEL, rf"NVRM: GPU {_AT}: RmInitAdapter failed", "device_error", "warning",
         "is a GPU that the driver could not start"),
    _row(KERNEL, r"NVRM: The NVIDIA probe routine failed|NVRM: fallen off the bus", "device_error", "warning",
         "NVIDIA's driver could not take up a GPU", "The lines of NVRM above it name the GPU and the reason."),
    _row(KERNEL, r"NVRM: API mismatch", "software", "warning", "NVIDIA's kernel module and its libraries differ in "
         "version", "Reboot, or load the module of the installed driver."),
    _row(KERNEL, r"NVRM: .*(?:knvlink|NVLink).*(?:[Ff]ailed|not trained)", "nvlink_errors", "warning",
         "NVIDIA's driver reports an NVLink failure", "Look at nvidia-smi nvlink -s and at Fabric Manager's log."),
    _row(KERNEL, r"nvidia.peermem.*ERROR detected invalid context", "software", "info",
         "nvidia_peermem was asked to free memory that it did not know", f"{_IF_FAILED} Then update NVIDIA's driver."),
    _row(KERNEL, r"(?:nvidia.peermem|nv_peer_mem): (?:Unknown symbol|disagrees about version)", "misconfigured",
         "warning", "The peer memory module did not load, so GPUDirect RDMA works only through DMA-BUF",
         "Install NVIDIA's driver again after the RDMA drivers, so that it is built against them."),
    _row(KERNEL, rf"{_MLX}(?:synd 0x\w+: |Health issue observed, )High temperature", "device_error", "critical",
         "is an adapter that overheated, so that its firmware stopped it", f"{_COOL} Then restart the node."),
    _row(KERNEL, rf"{_MLX}(?:fw_ver 65535\.|synd 0xff: |PCI slot is unavailable|PCI reads still not)", "device_error",
         "critical", "is an adapter that no longer answers on PCIe", "Look above it for heat, a PCIe error or a "
         "removal. Turn the node off and on, and if it comes back, reseat the adapter and its riser."),
    _row(KERNEL, rf"{_MLX}(?:High [Tt]emperature)", "device_error", "warning", "is an adapter that overheated, or "
         "whose module did", _COOL),
    _row(KERNEL, rf"{_MLX}(?:Cable error|module event\[error\])", "link_errors", "warning",
         "is an adapter that reports a fault of its cable or module", "Reseat or replace it. mlxlink -m shows more."),
    _row(KERNEL, rf"{_MLX}module \d+, Cable unplugged", "link_down", "info", "is an adapter that found its cable "
         "unplugged", "A spare port logs this at each boot. Otherwise see with ibstat whether its link is back."),
    _row(KERNEL, rf"{_MLX}(?:Health issue observed|synd 0x\w+: |firmware internal error)",
         "device_error", "critical", "is an adapter whose firmware failed", _RESET),
    (re.compile(rf"{_MLX}(?:health compromised|Fatal error \d|Will cause a leak of a command|[Ff]irmware over \d+ MS|"
                r"health recovery)"), Meaning(KERNEL, "device_error", "critical", "is an adapter whose firmware failed "
                                              "or stopped answering", _RESET, is_echo=True)),
    _row(KERNEL, rf"mlx[45]_core:? (?:probe of )?{_AT}.*?(?:(?:init|load|probe)_one failed|(?<=\d) failed with error|"
         r"probe with driver \w+ failed)", "device_error", "warning", "is an adapter that the driver could not start",
         _RESET),
    _row(KERNEL, rf"{_MLX}Detected insufficient power", "device_error", "info", "is an adapter whose slot advertises "
         "too little power", "Many servers that work print this. If its link or module drops, try another slot."),
    _row(KERNEL, rf"{_MLX}(?:TX timeout|[Ee]rror cqe|ERR CQE)", "device_error", "warning",
         "is an adapter on which an Ethernet queue failed", _RESET),
    _row(KERNEL, r"(?P<on>mlx5_\w{1,20}): ?(?:dump_cqe|mlx5_handle_error_cqe|mlx5_poll_one).*(?:error|ERROR)",
         "transport_error", "info", "logged a failed RDMA transfer", f"{_IF_FAILED} Then read the peer's log."),
    _row(KERNEL, rf"{_AT}:.*PCIe Bus Error: severity=Uncorrect", "pcie_degraded", "warning",
         "had an uncorrected PCIe error (AER)", _RESEAT),
    _row(KERNEL, rf"AER: (?:Multiple )?Uncorrect.*?received(?::| from) {_AT}", "pcie_degraded", "warning",
         "had an uncorrected PCIe error (AER)", _RESEAT),
    _row(KERNEL, rf"{_AT}:.*PCIe Bus Error: severity=Correct", "pcie_degraded", "info",
         "had a corrected PCIe error (AER)", f"A few do no harm. {_RESEAT}"),
    _row(KERNEL, rf"AER: (?:Multiple )?Correct.*?received(?::| from) {_AT}", "pcie_degraded", "info",
         "had a corrected PCIe error (AER)", f"A few do no harm. {_RESEAT}"),
    # This is how the kernel prints an error that the firmware handled first. The line gives no severity.
    _row(KERNEL, rf"{_AT}: (?:AER: )?aer_status: ", "pcie_degraded", "info", "had a PCIe error (AER)", _RESEAT),
    _row(KERNEL, rf"{_AT}: (?:DPC: containment event|AER: (?:[Dd]evice recovery failed|can't recover))",
         "pcie_degraded", "warning", "is a PCIe port or device that was cut off after an error", _RESEAT),
    _row(KERNEL, rf"(?:DMAR: \[DMA [^\]]*\] Request device \[|(?=\S+ AMD-Vi: Event logged \[IO_PAGE_FAULT)){_AT}",
         "misconfigured", "warning", "had a DMA that the IOMMU blocked", "If it is a GPU or an adapter, GPUDirect "
         "needs the IOMMU off or in passthrough (iommu=pt), and ACS off."),
    _row(KERNEL, r"[Oo]ut of memory: Kill(?:ed)? process \d+", "software", "warning", "The kernel killed a process for "
         "lack of memory", "If it was a rank, the other ranks' network errors are echoes. Give the job more memory."),
    _row(KERNEL, r"segfault at .* in lib(?:nccl|nvshmem|mlx5|ibverbs)", "software", "warning",
         "A process crashed in a communication library", "Try another release of the library that the line names."),
    _row(KERNEL, r"Kernel panic - |BUG: soft lockup|hard LOCKUP", "device_error", "warning",
         "The kernel crashed or hung", "The call trace after that line names the driver."),
    _row(KERNEL, rf"{_MLX}op_mod.* failed, status (?:limits exceeded|no resources)", "software", "warning",
         "is an adapter that ran out of a resource", "Compare rdma resource show with the limits in ibv_devinfo -v, "
         "and use fewer queue pairs or memory regions."),
    _row(KERNEL, rf"{_MLX}op_mod.* failed, status ", "device_error", "info", "is an adapter whose firmware refused a "
         "command", f"{_IF_FAILED} Then see with rdma resource show whether it had too many queue pairs, and check "
         "that the firmware fits the driver."),
    _harmless(r"print_health_info|was not advertised|err_detected|err_handler"),
    _row(KERNEL, rf"{_MLX}\b(?:[Ff]ail(?:ed|ure)?|[Ee]rror|timeout)\b", "device_error", "info",
         "is an adapter that logged an error that netmon does not know", _IF_FAILED),
    _row(KERNEL, r"NVRM: .*\b(?:[Ff]ail(?:ed|ure)|[Ee]rror|[Tt]imeout|not supported by)\b", "device_error", "info",
         "NVIDIA's driver logged an error that netmon does not know", _IF_FAILED),
    _row(KERNEL, r"infiniband (?P<on>\w{1,24}): .*Failed to (?:register mr|process command REG_MR)", "software",
         "warning", "could not register memory", "Error -12 means that the adapter or the host has no room left to "
         "pin it. Check ulimit -l in the job, and register less or use huge pages."),
    _row(KERNEL, r"infiniband (?P<on>\w{1,24}): .*\b(?:[Ff]ailed|[Ee]rror|Couldn't)\b", "device_error", "info",
         "is an adapter that logged an error that netmon does not know", _IF_FAILED),
)

_OPENSM = (
    _row(OPENSM, r"ERR (?:3308|3309|3320|7526):|SM port is down|SM PORT DOWN|No local ports detected", "subnet_manager",
         "warning", "The subnet manager cannot use its own port", "Check with ibstat that the port is InfiniBand and "
         "has a link, and name it with opensm -g GUID. A virtual function cannot run a subnet manager.", True),
    _row(OPENSM, r"ERR (?:2E10|5424):|Error from osm_opensm_bind|another instance of OpenSM", "subnet_manager",
         "warning", "The subnet manager could not bind to its port, so it did not start", "Another one may be running "
         "on that port: ask with sminfo. If not, check that ib_umad is loaded and that the port is InfiniBand.", True),
    _row(OPENSM, r"Errors during initialization|ERRORS DURING INITIALIZATION", "subnet_manager", "warning",
         "The subnet manager could not finish setting up the subnet", "The errors above that line name the device. "
         "Run ibdiagnet, and netmon audit on its folder.", True),
    _row(OPENSM, r"ERR (?:0D01|0D15):", "subnet_manager", "warning", "The subnet manager found the same GUID in two "
         "places", "A cable that was just moved can cause this. If it goes on, ibdiagnet names both devices.", True),
    _row(OPENSM, r"ERR 2F18:", "subnet_manager", "warning", "Another subnet manager has a different sm_key",
         "Check that both have the same sm_key, or stop one of them."),
    _row(OPENSM, r"[Ff]alling back to default routing|cannot build (?:lid matrices|fwd tables)", "routing", "warning",
         "The subnet manager's routing engine gave up, so traffic may be spread unevenly", "A missing or misplaced "
         "cable can cause this: run netmon audit on the output of ibnetdiscover."),
    _row(OPENSM, r"num:(?:129|130|131) .*?from (?P<on>LID:\d+(?: Port \d+)?)", "link_errors", "warning",
         "told the subnet manager that a link passed its limit of errors"),
    _row(OPENSM, r"num:128 .*?from (?P<on>LID:\d+)", "link_flapping", "info", "is a switch on which a link went up or "
         "down", "Every restart of a node does this. If none restarted, ibqueryerrors names the port that bounces."),
    _row(OPENSM, r"num:(?:256|257|258|259) .*?from (?P<on>LID:\d+)", "misconfigured", "info",
         "refused a packet with a wrong key", "Check that both ends are in the same partition."),
    _row(OPENSM, r"Removed port with GUID:.*? of node:(?P<on>.{1,64})", "link_down", "info",
         "left the subnet", "If it was not shut down or restarted, check its cable."),
    _row(OPENSM, r"ERR (?:3113|3120|5409|5410|5411|3E03|3E04):", "subnet_manager", "warning",
         "The subnet manager's queries failed or went unanswered", "A device that restarts does this for a moment. "
         "If it goes on, follow the path in the log with smpquery -D nodedesc PATH to the device or its cable.", True),
    _row(OPENSM, r"0x01 -> Received SMP on a \d+ hop path: Initial path = (?P<on>0(?:,[1-9]\d{0,2}){1,20})(?!,?\d)",
         "subnet_manager", "info", "is a path on which a query of the subnet manager failed",
         "On the subnet manager's node, smpquery -D nodedesc PATH names the device there. If it gives no answer, "
         "leave out the path's last number, which is the port of the switch before it.", True),
    _harmless(r"No previous bind"),
    _row(OPENSM, r"-> \w+: ERR [0-9A-F]{4}:", "subnet_manager", "info", "The subnet manager logged an error that "
         "netmon does not know", "Run ibdiagnet, and netmon audit on its folder."),
)

_FABRIC_MANAGER = (
    _row(FABRIC_MANAGER, rf"detected NVSwitch fatal error.*?{_AT}", "nvlink_errors", "critical",
         "is an NVSwitch that logged a fatal SXid", _NVSWITCH),
    _row(FABRIC_MANAGER, rf"detected NVSwitch non-fatal error.*?{_AT}", "nvlink_errors", "info",
         "is an NVSwitch that logged a non-fatal SXid", _IF_FAILED),
    _row(FABRIC_MANAGER, r"driver interface version [\d.]+ do\w*n.t match", "nvlink_fabric", "warning",
         "Fabric Manager did not start, because its version is not the driver's", "Install the same version of both."),
    _row(FABRIC_MANAGER, r"NV_WARN_NOTHING_TO_DO", "nvlink_fabric", "warning", "Fabric Manager found no NVSwitch, so "
         "it did not start", "A node without NVSwitches does not need it. Otherwise look for them in lspci, and on "
         "B200 and later check that nvlsm is installed and ib_umad is loaded."),
    _row(FABRIC_MANAGER, r"\[ERROR\] \[tid \d+\] |nv-fabricmanager\[\d+\]: .*\b(?:failed|error)\b", "nvlink_fabric",
         "warning", "Fabric Manager logged an error"),
)

_PERFTEST = (
    _row(PERFTEST, r"Failed status(?: |-[\w ]{0,60} \()12\b", "transport_error", "warning",
         "perftest's peer never acknowledged its packets (status 12, retries exceeded)", _PATH),
    _row(PERFTEST, r"Failed status(?: |-[\w ]{0,60} \()(?:4|10|11)\b", "transport_error", "warning",
         "An adapter could not reach perftest's buffer", "With GPU memory, check that ACS is off and that the IOMMU is "
         "off or in passthrough. Repeat it in host memory, with the same options at both ends."),
    _echo(r"Failed status(?: |-[\w ]{0,60} \()\d+\)?: wr_id|Completion with error at (?:client|server)",
         "transport_error", "A transfer of perftest failed", "The status is an ibv_wc_status. Read the "
         "other end's output, and dmesg on both."),
    _row(PERFTEST, r"Failed to modify QP \d+ to RT[RS]|Unable to Connect the HCA's", "transport_error", "warning",
         "perftest could not connect its queue pairs", _PATH),
    _row(PERFTEST, r"Couldn't allocate MR|Couldn't create null MR", "software", "warning",
         "perftest could not register its buffer",
         "With GPU memory, load nvidia_peermem or use --use_cuda_dmabuf. With host memory, raise ulimit -l."),
    _row(PERFTEST, r"Unable to create QP\.|Couldn't create (?:CQ$|SRQ|rdma \w+ QP)|Couldn't allocate PD$", "software",
         "warning", "perftest could not create its queues", "Raise ulimit -l, and repeat it with a smaller -t, -q and "
         "-I. The adapter must support the connection type (-c)."),
    _row(PERFTEST, r"Event: RDMA_CM_EVENT_(?:ADDR_ERROR|ROUTE_ERROR|UNREACHABLE)|times ADDR_ERROR|^rdma_resolve_\w+ "
         r"failed|Unexpected CM event bl blka [137]\b", "transport_error", "warning",
         "perftest found no RDMA path to the address that it was given", _ADDRESS),
    _row(PERFTEST, r"Event: RDMA_CM_EVENT_(?:REJECTED|CONNECT_ERROR)|Unexpected CM event bl blka", "software",
         "warning", "perftest's other end refused the connection", "Read the server's output: it must be running, "
         f"with -R and the same options. {_ADDRESS}"),
    _row(PERFTEST, r"cuInit\(0\) returned|cu(?:MemAlloc|CtxCreate|MemGetHandle)\w*(?:\(\))? error=|Couldn't init GPU "
         r"context|device\(s\) that support CUDA", "software", "warning", "perftest could not get GPU memory",
         "Run nvidia-smi there, and check the number given to --use_cuda. DMA-BUF needs NVIDIA's open driver."),
    _row(PERFTEST, r"Couldn't post (?:send|recv)(?::| [QqS])", "software", "warning", "perftest's adapter refused a "
         "request", "Repeat it with a smaller size and -t, with -I 0, and with --use_old_post_send."),
    _row(PERFTEST, r"Port number \d+ state is (?!Active)\w+", "link_down", "warning", "perftest's port is not active",
         "Look at ibstat, and choose an active adapter with -d."),
    _row(PERFTEST, r"Did not detect devices|Unable to find the Infiniband/RoCE device", "software", "warning",
         "perftest found no such RDMA adapter", "Look at ibv_devinfo. A container needs /dev/infiniband."),
    _row(PERFTEST, r"Unable to init the socket connection|Unable to perform rdma_(?:client|server) function",
         "software", "warning", "perftest could not reach its other end, so no RDMA was tried", "Start the server "
         "first, and check its address, its TCP port (18515) and the firewall. With -R, give its adapter's address."),
    _echo(r"Failed to exchange (?:[\w ]{1,30} )?between server and client|Unable to read (?:from|to) socket/",
         "software", "perftest's other end went away", "Read its output, which has the cause. Both ends "
         "need the same release and options."),
    _echo(r"Couldn't create IB resources|Failed to complete run_iter|Did not get Message for 120|Failed to negotiate "
          r"param|Failed to \w+ (?:through )?RDMA CM|Couldn't get context for the device", "software",
         "perftest stopped with an error", "The line above it, or the other end's output, has the cause."),
)

_OTHERS = (
    _row("ibstat", r"ibpanic: .*stat of IB device '(?P<on>\w{1,40})' failed", "device_error", "warning",
         "could not be read by ibstat, which stopped there", "Look for the adapter in lspci and dmesg."),
    _row("ibwarn", r"can't open UMAD port", "misconfigured", "warning", "An InfiniBand tool could not open a port",
         "Run it as root on a node whose InfiniBand port is up and that has ib_umad loaded, and name the port with -C "
         "and -P. These tools do not work on RoCE."),
    _row("ibv_devinfo", r"No IB devices found|Failed to get IB devices list|^0 HCAs found", "misconfigured",
         "warning", "ibv_devinfo found no RDMA adapter", "Check that mlx5_ib and ib_uverbs are loaded, and that "
         "libibverbs has the adapter's provider. A container needs /dev/infiniband."),
)
# fmt: on
ROWS = (*_KERNEL, *_OPENSM, *_FABRIC_MANAGER, *_PERFTEST, *_OTHERS)
ROWS_OF = {KERNEL: _KERNEL, OPENSM: _OPENSM, FABRIC_MANAGER: _FABRIC_MANAGER}
# Every line that a row or a log's parser matches holds one of these.
MARKS = (
    *("NVRM: ", "Xid (", "mlx5_core", "mlx4_core", "dump_cqe", "mlx5_handle_error_cqe", "mlx5_poll_one", "AER: "),
    *("nvidia-peermem nv_", "peermem: ", "nv_peer_mem: ", "PCIe Bus Error", "DPC: ", "DMAR: [", "AMD-Vi: Event"),
    *("ut of memory: Kill", "] 0x01 -> ", ": ERR ", "SM port is", "SM PORT", "No local ports", "osm_opensm_bind"),
    *("OpenSM", "rrors during init", "ERRORS DURING", "default routing", "Generic Notice", "Removed port", "SUBNET UP"),
    *("changed state from", "segfault at ", "Kernel panic", "soft lockup", "hard LOCKUP", "] Linux version"),
    *("NIC Link is", "Link ACTIVE", "Link DOWN", "infiniband ", "] [tid ", "detected NVSwitch", "Failed status"),
    *("Completion with error at", "aer_status: ", "nv-fabricmanager[", "driver interface version", "NOTHING_TO_DO"),
    *("Failed to modify QP", "Connect the HCA", "Couldn't allocate MR", "Port number ", "Did not detect dev"),
    *("Infiniband/RoCE dev", "init the socket conn", "perform rdma_", "between server and client", "socket/rdma_cm"),
    *("complete run_iter", "Did not get Message", "ibpanic: ", "IB devices", "open UMAD"),
    *("Couldn't create ", "Unable to create QP", "Couldn't allocate PD", "Event: RDMA_CM", "times ADDR_ERROR"),
    *("rdma_resolve_", "CM event", "RDMA CM", "cuInit(0) ret", "cuMemAlloc", "cuCtxCreate", "cuMemGetHandle"),
    *("init GPU context", "that support CUDA", "Couldn't post ", "negotiate param", "context for the device"),
    "HCAs found",
)
