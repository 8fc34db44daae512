"""The table of error messages. The first row that fits a line names it. To add one, see docs/development.md."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from netmon.formats.failures import causes as c
from netmon.formats.failures.causes import Cause
from netmon.formats.failures.lines import PREFIX


class Role(IntEnum):
    """The part that an error plays in a failure. The one with the lowest number is taken as the first cause."""

    CAUSE = 0  # It ends a job by itself.
    WARNING = 1  # A job may survive it, but it explains a failure that follows.
    NO_ANSWER = 2  # The peer or the path to it has failed.
    UNKNOWN = 3  # It is an error of a library, in words that have no row.
    TIMEOUT = 4  # A rank gave up waiting for others.
    ECHO = 5  # It follows from an error elsewhere.
    EXIT = 6  # A launcher says that a process has ended.
    STOP = 7  # Someone ended the job.
    MENTION = 8  # It only calls itself an error.
    HARMLESS = 9
    NOISE = 10  # It is not shown.


class Signature(NamedTuple):
    id: str  # Recordings store it.
    role: Role
    marks: Sequence[str]  # The line holds one of these.
    meaning: str  # It completes "Rank 3 on gpu01 ...".
    source: str
    pattern: str = ""  # The line also matches this. The groups `host` and `rank` say whom it is about.
    causes: Sequence[Cause] = ()  # The likeliest comes first.
    next_step: str = ""  # It defaults to the way to confirm the first cause.
    kind: str = "software"
    may_follow: bool = False  # It is also what a rank logs as it goes down after a timeout.
    is_varied: bool = False  # Lines in other words are other errors.
    is_local: bool = False  # The node that logs it is at fault.
    job_cause: str | None = None  # It is the `cause` of the job document.
    may_be_caught: bool = False  # A program may carry on after this timeout.
    leads_to: Sequence[str] = ()  # These rows follow from it, wherever they stand.

    def key(self, text: str) -> tuple[str, str]:
        """Returns what two lines have in common if they are the same error."""
        return self.id, re.sub(r"0x\w+|[\W\d]", "", text)[:60] if self.is_varied else ""


# glog starts an error with E and the date. These marks are sought only where the text has the layout, digits aside.
GLOG_MARKS, GLOG_LAYOUT = ("E0", "E1", "E2"), "E ::. "
_COMPLETION = ("Got completion", "ibv_poll_cq failed, status")
_ASYNC = ("Got async", "async fatal event", "non-fatal async event", "IB Async event on")
_WARN, _NVSHMEM_POLL = ("NCCL WARN",), ("ibv_poll_cq failed, status",)
_SIGNAL = ("exitcode", "ignal", "exit code", "return code", "srun: error", "*** SIG")
_NOT_NETWORK = "This is not the network. "
_ALL_LOGS = "Give the whole logs of all ranks. NCCL prints its reasons if NCCL_DEBUG is WARN or INFO."
_LOOK_EARLIER = f"This follows from an earlier error. {_ALL_LOGS}"
_READ_PEER = (
    "The peer stopped answering: it may have crashed, or the path to it may have lost packets. "
    "Read the peer's log first, then run netmon-agent check on both nodes."
)
_FIRST_STATUS = "Find the first completion error with another status, in the logs of all ranks."
_NOT_A_TOOL = r"^(?!.*(?:Failed status|mlx5_core|_cqe|poll_one))"  # perftest and the kernel have a table of their own.
_RDMA, _HUNG = "transport_error", "job_hung"
_TASK = r"(?:srun: error: (?P<host>[\w.-]+): tasks? [\d,-]+: |rank (?P<rank>\d+) with PID \d+ on node \S+ exited on )"


def _status(numbers: str) -> str:
    """Returns a pattern for an ibv_wc_status, in the wordings of all NCCL versions."""
    return rf"(?:with error |status: |status=(?:\w+\()?)(?:{numbers})\b"


def _signal(number: int, name: str, words: str) -> str:
    """Returns a pattern for a process that a signal ended, in the words of torchrun, Slurm, mpirun and DeepSpeed."""
    code = rf"(?:exitcode\s*:|exit code|return code =) ?(?:-{number}|{128 + number})\b"
    return rf"{code}|terminated with signal {name}|died from signal {number}\b|{_TASK}(?:signal {number}\b|{words})"


# fmt: off
SIGNATURES = (
    # Messages that look like errors and are none
    Signature(
        "noise", Role.NOISE, ("preparing to dump debug info", "Stack trace of the failed collective",
        "First PG on this rank", "Observed flight recorder dump signal", "closing signal", "Exception raised from",
        "Flight Recorder trace successfully", "Broadcasting flight-recorder dump", "Broadcasting signal",
        "Unable to register cu", "will retry", "retrying"), "", c.WATCHDOG,
        r"^(?!.*(?:operation timeout|\w(?:Error|Exception): .*Exception raised))"),
    Signature(
        "async_notice", Role.HARMLESS, _ASYNC, "was told of a change on a port, which stops no transfer", c.EVENTS,
        r"port active|path migrated|client reregistration|SM change|communication established|last WQE|drained"),
    Signature(
        "fallback", Role.HARMLESS, ("Failed to open libibverbs", "NET/IB : Unable to open device",
        "NET/IB : Unable to query", "ibv_open_device failed", "NET/IB : No IP interface", "Only EFA provider",
        "ofi-nccl initialization failed", "NET/OFI Failed to initialize", "NET/OFI Unable to find a protocol",
        "NET/OFI Initializing plugin failed", "NET/OFI Couldn't find any optimal provider"),
        "could not use an adapter or a plugin. NCCL goes on with another, which may be slower",
        f"{c.NCCL}/transport/net_ib/init.cc"),
    Signature(
        "setting_ignored", Role.HARMLESS, ("NCCL WARN",), "logged a warning that NCCL carries on from", c.INIT,
        r"is being ignored|, ignoring|setting (?:\w+ )?to \d|defaulting to|Unsetting|wrong magic"
        r"|using dlid as fallback|Could not find real path|Could not open XML|not using it|different number of dev"
        r"|\[Service thread\] Accept failed|Failed to execute operation Close|stale CQE"
        r"|unknown event type \((?!18)|Ignoring SHM|Resiliency is enabled on|outstanding recovery operations"
        r"|, falling back|Skipping nvlink|, disabling"),
    Signature(
        "no_sharp", Role.MENTION, (*_WARN, "ERROR"), "could not set up SHARP, which NCCL goes on without",
        "https://github.com/Mellanox/nccl-rdma-sharp-plugins/issues/151", r"SHARP (?:coll init error|group create)"
        r"|sharp_coll_caps_query|SHARP .* not supported|Cannot initialize CollNet"
        r"|\] ERROR (?:sharp_get_local_data|collect_ports_data|Failed to lock SAT)", is_varied=True,
        next_step="That only slows reductions, unless NCCL_ALGO allows nothing but CollNet. Check with sharp_hello "
        "that sharp_am runs and that no other job holds its trees, or set NCCL_COLLNET_ENABLE=0."),
    Signature(
        "store_gone", Role.MENTION, ("should dump", "TCPStore.cpp"), "lost its connection to the job's store, "
        "which also happens when rank 0 ends first", c.WATCHDOG, r"\[W.*(?:should dump|(?:recv|send)\w+ failed)",
        next_step="If the job did not finish, read the end of rank 0's log."),
    Signature(
        "nvshmem_notice", Role.HARMLESS, ("ibv_dealloc_pd failed", "ibv_close_device failed"),
        "could not tidy up as it ended", f"{c.NVSHMEM}/modules/transport/ibrc/ibrc.cpp"),

    # The GPU and the host
    Signature(
        "gpu_memory", Role.CAUSE, ("out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "Failed to CUDA calloc",
        "Failed to CUDA malloc", "CUBLAS_STATUS_ALLOC_FAILED"), "ran out of GPU memory", f"{c.NCCL}/include/alloc.h",
        r"(?:CUDA|HIP|Cuda).{0,30}out of memory|CUDA_ERROR|Failed to CUDA|CUBLAS",
        next_step=f"{_NOT_NETWORK}Use a smaller batch or more sharding, and look with nvidia-smi for another "
        "process on the GPU. NCCL needs some memory outside PyTorch's cache."),
    Signature(
        "host_memory", Role.CAUSE, ("oom-kill event", "oom_kill event", ": Out Of Memory", "OOMKilled",
        "running low on memory", "Exceeded job memory limit"), "ran out of host memory", f"{c.SLURM}/srun/launch.c",
        f"{_TASK}|^", next_step=f"{_NOT_NETWORK}Ask for more memory, or use fewer data loader workers."),
    Signature(
        "nvlink_error", Role.CAUSE, ("uncorrectable NVLink error", "Invalid access of peer GPU memory over nvlink",
        "P2P is disabled between NVLINK"), "hit an NVLink error", f"{c.NCCL}/graph/paths.cc", kind="nvlink_errors",
        job_cause="gpu",
        next_step="Look for an Xid in dmesg, and at nvidia-smi nvlink -e, on the node and its NVLink peers."),
    Signature(
        "gpu_fault", Role.CAUSE, ("uncorrectable ECC error", "CUDA_ERROR_ECC_UNCORRECTABLE", "GPU is lost",
        "Unable to determine the device handle"),
        "has a GPU that failed", f"{c.NCCL}/include/checks.h", r"^(?!.*NVRM)", is_local=True, job_cause="gpu",
        next_step=f"{_NOT_NETWORK}Look for an Xid in dmesg, and take the node out of use."),
    Signature(
        "no_driver", Role.CAUSE, ("no CUDA-capable device is detected", "No CUDA GPUs are available",
        "couldn't communicate with the NVIDIA driver", "Found no NVIDIA driver", "Failed to find CUDA library",
        "Failed to open libnvidia-ml"), "found no GPU or no driver",
        f"{c.NCCL}/include/checks.h", r"Error: |WARN|NVIDIA-SMI|failure", next_step=f"{_NOT_NETWORK}Run nvidia-smi on "
        "the host and inside the job, print CUDA_VISIBLE_DEVICES, and look for NVRM in dmesg."),
    Signature(
        "no_library", Role.CAUSE, ("error while loading shared libraries", "symbol lookup error"),
        "could not load a library", f"{c.NCCL_ISSUES}/872", next_step=f"{_NOT_NETWORK}Run ldd on the program on each "
        "node. mpirun passes LD_LIBRARY_PATH on to other nodes only with -x."),
    Signature(
        "nvls", Role.CAUSE, ("Failed to bind NVLink SHARP", "nvls.cc"), "could not set up NVLink SHARP (NVLS)",
        f"{c.NCCL}/transport/nvls.cc", "NCCL WARN|Failed to bind", (c.FABRIC_MANAGER,)),
    Signature(
        "fabric_manager", Role.CAUSE, ("system not yet initialized",), "found its GPUs' NVLink fabric not ready",
        f"{c.NCCL}/include/checks.h",
        causes=(c.FABRIC_MANAGER._replace(why="CUDA does not start on an NVSwitch system without it",
        confirm="read systemctl status nvidia-fabricmanager; its version must be the driver's"),)),
    Signature(
        "mnnvl", Role.CAUSE, ("is available but not working on this system", "is available but not supported on"),
        "could not use NVLink between nodes", f"{c.NCCL}/mnnvl.cc", causes=(c.IMEX,)),
    Signature(
        "versions", Role.CAUSE, ("Mismatched NCCL version", "invalid device function", "driver version is insufficient",
        "wrong type", "CUDA Driver version found is", "does not match with NVSHMEM",
        "not compatible with NVSHMEM version", "no kernel image is available", "undefined symbol: nccl",
        "Driver/library version mismatch", "NCCL version mismatch"),
        "has libraries that do not fit each other, the driver or its peers",
        c.INIT, r"^(?!.*wrong type)|wrong type \d+ != \d", (c.VERSIONS,)),
    Signature(
        "duplicate_gpu", Role.CAUSE, ("Duplicate GPU detected", "Multiple Ranks are using the same GPU",
        "invalid device ordinal"), "was given a GPU that another rank has, or that does not exist", c.INIT,
        causes=(c.GPU_MAPPING,)),
    Signature(
        "shared_memory", Role.CAUSE, ("/dev/shm/nccl-", "shared memory segment", "posix_fallocate failed",
        "insufficient shared memory"), "could not get shared memory", c.RUN_GUIDE, r"(?i)(?:error|fail)",
        (c.SHARED_MEMORY, c.LOST_SEGMENT)),
    Signature(
        "open_files", Role.CAUSE, ("Too many open files",), "ran out of file descriptors", c.RUN_GUIDE,
        causes=(c.OPEN_FILES,)),
    Signature(
        "local_p2p", Role.CAUSE, _WARN, "could not map the memory of another GPU in its node",
        f"{c.NCCL}/transport/p2p.cc", r"failed to peer with|cudaIpc\w+ failed|open CUDA IPC|peer access is not supp"
        r"|peer mapping resources", next_step=f"{_NOT_NETWORK}Repeat with NCCL_P2P_DISABLE=1. If that works, read "
        "nvidia-smi topo -p2p r, and check that the node's ranks see each other's GPUs and share an IPC namespace."),
    Signature(
        "nvml", Role.CAUSE, _WARN, "could not ask the driver about its GPUs", f"{c.NCCL}/misc/nvmlwrap.cc",
        r"nvml\w+(?:\([\w,]*\))? failed", next_step=f"{_NOT_NETWORK}Run nvidia-smi inside the job and on the host, "
        "and look for an Xid in dmesg. If only the host sees the GPUs, start the container again."),
    Signature(
        "topology", Role.CAUSE, _WARN, "could not work out how its GPUs and adapters are joined",
        f"{c.NCCL}/graph/topo.cc", r"\bXML (?:[A-Z]|pars|nodes)|Attribute \w+ of node|No path computed|Error : ring"
        r"|Could not find (?:NET with|NIC for|any local path|intermediate GPU|net id|node of type)",
        next_step="Unset NCCL_TOPO_FILE and NCCL_GRAPH_FILE, or check that they describe this node. Compare nvidia-smi "
        "topo -m and ibstat inside the job on all nodes, since one may lack an adapter."),
    Signature(
        "bad_setting", Role.CAUSE, _WARN, "has a setting that NCCL cannot follow", f"{c.NCCL}/graph/tuning.cc",
        r"[Nn]o algorithm/protocol|Unrecognized (?:element|prefix) token|Invalid (?:NCCL_\w+|config )|verify NCCL_"
        r"|specify a valid NCCL_|NCCL_\w+=\S+ is out of range|is force enabled but",
        next_step=f"{_NOT_NETWORK}Look in env | grep NCCL_ and in /etc/nccl.conf, and repeat without the setting. "
        "NCCL_ALGO and NCCL_PROTO must leave a choice for every collective that the job calls."),
    Signature(
        "bad_call", Role.CAUSE, _WARN, "called NCCL in a way that it refuses", f"{c.NCCL}/misc/argcheck.cc",
        r"is not a valid pointer|mismatchs with NCCL dev|argument is NULL|: invalid (?:root|type|reduction)"
        r"|to self without a matching|use communicator before|corrupted comm object|has already been destroyed"
        r"|registration check failed|FP8 reduction support", may_follow=True,
        next_step=f"{_NOT_NETWORK}Check the call's arguments, and that its buffers are on the communicator's GPU."),
    Signature(
        "nccl_cuda", Role.CAUSE, ("Cuda failure",), "had a CUDA call fail inside NCCL", f"{c.NCCL}/include/checks.h",
        r"^(?!.*(?:illegal|launch failure|device-side))", (c.CUMEM_HOST, c.VERSIONS), may_follow=True,
        next_step="This is on the node, not in the network. Look for an Xid in dmesg, and try the suspects."),
    Signature(
        "launch_failure", Role.CAUSE, ("unspecified launch failure", "CUDA_ERROR_LAUNCH_FAILED"),
        "had a kernel stop with a launch failure", c.DEEPEP_KERNELS, r"^(?!.*Warning)", may_follow=True,
        next_step="A kernel that gives up waiting, as DeepEP's do, ends like this: look for a timeout in the "
        "standard output of all ranks, and for an Xid in dmesg."),
    Signature(
        "cuda", Role.CAUSE, ("CUDA error", "Cuda failure", "Test CUDA failure", "HIP error", "CUBLAS_STATUS_",
        "CUDNN_STATUS_", "illegal memory access"), "hit a CUDA error", f"{c.NCCL}/include/checks.h",
        r"^(?!.*(?:Warning|STATUS_SUCCESS))", may_follow=True,
        next_step=f"{_NOT_NETWORK}Repeat with CUDA_LAUNCH_BLOCKING=1 to find the kernel. If it keeps to one GPU, "
        "look for an Xid in dmesg."),

    # RDMA
    Signature(
        "port_error", Role.WARNING, _ASYNC, "logged a port error, which means that an adapter's link went down",
        c.EVENTS, "port error", (c.FLAPPING,), kind=_RDMA, job_cause="network", is_local=True),
    Signature(
        "address_change", Role.WARNING, ("GID table change", "unknown event type (18)", "LID change", "P_Key change"),
        "had a port's address or partition change under it", c.EVENTS, "NET/IB|IB Async event",
        next_step="Look in the node's journal for an interface that went down or lost its address, and on "
        "InfiniBand in the subnet manager's log."),
    Signature(
        "queue_fault", Role.CAUSE, _ASYNC, "had an RDMA queue fail", c.EVENTS, r"work queue|CQ error|on [QC]",
        (c.ACS, c.PEER_GONE), kind=_RDMA, leads_to=("remote_refusal",)),
    Signature(
        "adapter_removed", Role.CAUSE, ("RDMA_CM_EVENT_DEVICE_REMOVAL",), "had its adapter removed while in use",
        "https://github.com/openucx/ucx/issues/10432", r"(?i)\bevent:? RDMA_CM", kind=_RDMA, is_local=True,
        next_step="Look in dmesg for a driver that was reloaded, a bond that was changed, or an adapter's reset."),
    Signature(
        "failover", Role.WARNING, _WARN, "gave up one of its adapters after a failed transfer",
        f"{c.NCCL}/transport/net_ib/p2p_resiliency.cc", r"NET/IB: Device \d+ marked as failed",
        (c.LOSSY_PATH, c.PEER_GONE), kind=_RDMA),
    Signature(
        "adapter_fault", Role.CAUSE, _ASYNC, "had an adapter fail", c.EVENTS, r"catastrophic|async fatal",
        next_step="Look for mlx5 errors in dmesg, and run netmon-agent check on the node.", kind=_RDMA, is_local=True,
        job_cause="network"),
    # NVSHMEM reads none of NCCL's settings, so it needs other advice.
    Signature(
        "nvshmem_retries", Role.NO_ANSWER, _NVSHMEM_POLL, "had an RDMA transfer of NVSHMEM time out (error 12)",
        f"{c.NVSHMEM}/modules/transport/ibrc/ibrc.cpp", _status("12"), (c.NVSHMEM_PATH, c.PEER_GONE, c.VERBS_PATH),
        _READ_PEER, _RDMA),
    Signature(
        "nvshmem_protection", Role.CAUSE, _NVSHMEM_POLL, "had its adapter refused access to NVSHMEM's memory (error 4)",
        f"{c.NVSHMEM}/modules/transport/ibrc/ibrc.cpp", _status("4"), (c.NVSHMEM_ACS, c.NVSHMEM_MEMORY), kind=_RDMA),
    Signature(
        "retries_spent", Role.NO_ANSWER, _COMPLETION, "had an RDMA transfer time out (error 12)",
        f"{c.NCCL_ISSUES}/902", _status("12") + "|_WC_RETRY_EXC_ERR", (*c.GID, c.UNREACHABLE,
        c.NEW_RAILS, c.PEER_GONE, c.LOSSY_PATH), _READ_PEER, _RDMA),
    Signature(
        "protection", Role.CAUSE, _COMPLETION, "had its adapter refused access to memory (error 4)",
        f"{c.NCCL_ISSUES}/928", _status("4"), (c.ACS, c.PEER_MEMORY), kind=_RDMA),
    Signature(
        "remote_refusal", Role.NO_ANSWER, _COMPLETION, "had an RDMA transfer refused by the peer's adapter",
        f"{c.NCCL_ISSUES}/214", _status("9|10|11|13"), (c.ACS, c.PEER_GONE), kind=_RDMA),
    Signature(
        "flushed", Role.ECHO, _COMPLETION, "had an RDMA transfer flushed (error 5), as all are after one has failed",
        f"{c.NCCL_ISSUES}/1353", _status("5"), (c.ACS, c.PEER_GONE, c.LOSSY_PATH), kind=_RDMA,
        next_step=_FIRST_STATUS),
    Signature(
        "completion", Role.NO_ANSWER, _COMPLETION, "had an RDMA transfer fail", f"{c.NCCL}/transport/net_ib/p2p.cc",
        kind=_RDMA,
        next_step="Its number is an ibv_wc_status, and the cause is not always the network. Read the peer's log, "
        "and look for mlx5 errors in dmesg."),
    # UCX has its own words for a status, and others, such as Mooncake, print those of libibverbs.
    Signature(
        "verbs_retries", Role.NO_ANSWER, ("Transport retry count exceeded", "transport retry counter exceeded"),
        "had an RDMA transfer time out", c.UCX, _NOT_A_TOOL, (c.VERBS_GID, c.PEER_GONE, c.VERBS_PATH), _READ_PEER,
        _RDMA),
    Signature(
        "verbs_flushed", Role.ECHO, ("WR flushed because", "Work Request Flushed Error"), "had an RDMA transfer "
        "flushed, as all are after one has failed", c.UCX, _NOT_A_TOOL, next_step=_FIRST_STATUS, kind=_RDMA),
    Signature(
        "verbs_completion", Role.NO_ANSWER, ("(synd 0x", "local protection error", "remote access error",
        "remote operation error", "remote invalid request error", "RNR retry counter exceeded"),
        "had an RDMA transfer fail", c.UCX, rf"{_NOT_A_TOOL}(?i:.*(?:mlx|rdma|_nic|completion|\b(?:qp|wc|cq|vend)))",
        kind=_RDMA, is_varied=True,
        next_step="The cause is not always the network: memory that the adapter cannot reach, or a peer that ended, "
        "gives this too. Read the peer's log, and look for mlx5 errors in dmesg."),
    Signature(
        "nvshmem_connect", Role.CAUSE, ("ibv_modify_qp failed", "INIT2RTR_QP", "Unable to create ah"),
        "could not connect an NVSHMEM queue pair", "https://github.com/NVIDIA/nvshmem/issues/33",
        r"non-zero status|INIT2RTR|create ah", (c.NVSHMEM_PATH, c.NVSHMEM_UNREACHABLE), kind=_RDMA),
    Signature(
        "no_route", Role.CAUSE, ("ibv_modify_qp",), "has an adapter that cannot reach the peer's",
        f"{c.NCCL_ISSUES}/2013", r"timed out|unreachable|No route", (c.RAILS, *c.GID, c.UNREACHABLE._replace(fits=lambda
        _: True)), kind=_RDMA),
    Signature(
        "bad_address", Role.CAUSE, ("ibv_modify_qp failed", "ncclIbRoceGetVersionNum", "ibv_query_gid failed"),
        "could not connect a queue pair with the addresses given", c.NET_GUIDE, causes=(*c.GID, c.MIXED_ADAPTERS),
        kind=_RDMA),
    Signature(
        "queue_connect", Role.CAUSE, ("Failed to modify QP to RT",), "could not connect an RDMA queue pair",
        "https://github.com/kvcache-ai/Mooncake/issues/204", kind=_RDMA,
        next_step="Run ib_write_bw between the two adapters with the job's GID index. On RoCE, each needs a RoCE v2 "
        "address (show_gids) and a route to the other, also across rails."),
    Signature(
        "registration", Role.CAUSE, ("ibv_reg_", "Unable to register memory", "Could not register memory",
        "Couldn't register memory", "mem registration failed", "Failed to register memory"),
        "could not register memory with its adapter", c.NET_GUIDE, r"(?:failed|register memory)",
        (c.MEMLOCK, c.OFI_MEMORY, c.PEER_MEMORY)),
    Signature(
        "queue_creation", Role.CAUSE, ("ibv_create_qp failed", "ibv_create_cq failed", "ibv_alloc_pd failed",
        "failed to create QP"), "could not create an RDMA queue", c.NET_GUIDE, causes=(c.MEMLOCK, c.MIXED_ADAPTERS)),
    Signature(
        "mixed_adapters", Role.CAUSE, ("incompatible devices", "device is incompatible with the local",
        "different link_layer", "Detected mixed local"), "has adapters that do not match its peer's", c.CONNECT,
        causes=(c.MIXED_ADAPTERS,)),
    Signature(
        "nvshmem_transport", Role.CAUSE, ("is not accessible, exiting", "Unable to initialize any transports"),
        "found no NVSHMEM transport that reaches its peers",
        f"{c.NVSHMEM}/host/transport/transport.cpp", causes=(c.NVSHMEM_MEMORY, c.NVSHMEM_PATH)),
    Signature(
        "ofi_completion", Role.NO_ANSWER, ("completed with error", "_handle_error():"), "had a libfabric transfer fail",
        c.OFI, "NET/OFI|libfabric:.*<warn>", (c.PEER_GONE, c.EFA), kind=_RDMA),
    Signature(
        "no_plugin", Role.CAUSE, ("Failed to initialize any NET plugin", "Error: network "),
        "could not start the network that it was told to use", f"{c.NCCL}/plugin/net.cc",
        r"NET plugin|network .{1,40} not found",
        next_step="Unset NCCL_NET, or install its plugin and devices in the job's container. NCCL_DEBUG=INFO shows "
        "why it did not load."),

    # Ranks that disagree
    Signature(
        "nvshmem_mismatch", Role.CAUSE, ("bootstrap_net_recv",), "was out of step with a peer as NVSHMEM started",
        f"{c.NVSHMEM}/modules/bootstrap/uid/bootstrap_uid.cpp", "truncated",
        next_step="The ranks took different steps, as when an adapter or a transport works on only some of them. "
        "Compare the nodes' output with NVSHMEM_DEBUG=INFO, their NVSHMEM versions and their NVSHMEM_ variables."),
    Signature(
        "size_mismatch", Role.CAUSE, ("collective mismatch error", "Mismatched collective detected",
        "essage truncated"), "received a message of another size than it expected", f"{c.NCCL}/bootstrap.cc",
        r"ismatch|truncated : receiv", (c.DIFFERENT_CALLS, c.DIFFERENT_SETTINGS, c.VERSIONS), job_cause="mismatch"),
    Signature(
        "call_mismatch", Role.CAUSE, ("Detected mismatch between collectives", "DDP expects same model",
        "op.preamble.length <= op.nbytes"),
        "found that the ranks do not make the same calls", c.WRAPPER, job_cause="mismatch",
        next_step=f"{_NOT_NETWORK}Look for a branch, a loop or a tensor's size that depends on the rank or its data."),
    Signature(
        "rank_mismatch", Role.CAUSE, ("Bootstrap Root : mismatch", "has already checked in", "Invalid rank requested"),
        "found that the ranks disagree about their numbers", f"{c.NCCL}/bootstrap.cc",
        next_step="Check RANK and WORLD_SIZE on every node, and that no other job uses the same address and port."),

    # TCP and the meeting of the ranks
    Signature(
        "no_interface", Role.CAUSE, ("no socket interface found", "NET/Socket : no interface found",
        "No usable listening interface", "Unable to find address for", "No interface found in the same subnet"),
        "found no network interface to use", f"{c.NCCL}/bootstrap.cc", causes=(c.INTERFACE,)),
    Signature(
        "port_in_use", Role.CAUSE, ("ddress already in use",), "could not listen, because its port is in use",
        f"{c.C10D}/socket.cpp", r"Error|NCCL WARN|\[E",
        next_step="End the earlier run on that node, or choose another MASTER_PORT."),
    Signature(
        "no_connection", Role.NO_ANSWER, ("onnect to ", "Connect: exceeded", "socketPollConnect", "connectFullMesh",
        "Call to connect failed", "RendezvousConnectionError"), "could not connect to a peer over TCP", c.NET_GUIDE,
        r"^(?!.*\[W)(?:.*(?:[sS]ocket\w*Connect|NCCL WARN|client socket has|Gloo|Rendezvous))", (c.INTERFACE,
        c.PEER_GONE, c.NOT_STARTED._replace(fits=lambda s: not (s.has_run or s.lacks_route)))),

    # Timeouts
    Signature(
        "watchdog", Role.TIMEOUT, ("collective operation timeout",), "timed out in a collective", c.WATCHDOG,
        causes=(c.STUCK_RANK, c.DIFFERENT_CALLS, c.LOCAL_P2P, c.HUNG_TRANSFER), kind=_HUNG),
    Signature(
        "deepep_host", Role.TIMEOUT, ("DeepEP error:", "Dispatch CPU wait"),
        "timed out in DeepEP, waiting for its peers", f"{c.DEEPEP}/blob/dd758ca/csrc/legacy/buffer.hpp",
        "timeout|CPU wait", (c.NVSHMEM_VERSION, c.EP_PEER, c.NVSHMEM_PATH), kind=_HUNG, leads_to=("launch_failure",)),
    Signature(
        "deepep_kernel", Role.TIMEOUT, ("DeepEP ",), "timed out in a DeepEP kernel, waiting for its peers",
        c.DEEPEP_KERNELS, r"DeepEP [\w ()-]{0,60}timeout(?:,| \(| for| check)", (c.EP_PEER, c.NVSHMEM_VERSION,
        c.NVSHMEM_PATH), kind=_HUNG, leads_to=("launch_failure",), may_be_caught=True),
    Signature(
        "nvshmem_timeout", Role.TIMEOUT, ("timeout signal from GPU", "ibgda_poll_cq timeout"), "timed out in NVSHMEM",
        f"{c.NVSHMEM}/host/proxy/proxy.cpp", causes=(c.PEER_GONE, c.NVSHMEM_PATH), kind=_HUNG),
    Signature(
        "store_timeout", Role.TIMEOUT, ("wait timeout after", "Socket Timeout", "waiting for clients",
        "waitForInput: socket", "RendezvousTimeoutError", "Timed out initializing process group", "NCCL timeout in"),
        "timed out while the ranks set up a group", c.STORE, r"^(?!.*(?:raise|class) )", (c.NOT_STARTED, c.INTERFACE),
        kind=_HUNG, may_be_caught=True),
    Signature(
        "gloo_timeout", Role.TIMEOUT, ("Timed out waiting", "monitoredBarrier"), "timed out in a Gloo collective",
        f"{c.C10D}/ProcessGroupGloo.cpp", r"waiting \d+ms for|failed to pass|timed out in", (c.LATE_RANK,
        c.DIFFERENT_CALLS), kind=_HUNG, may_be_caught=True),
    Signature(
        "heartbeat", Role.TIMEOUT, ("watchdog got stuck", "Heartbeat monitor timed out", "NCCL watchdog hang"),
        "hung in a CUDA or NCCL call, so that even its watchdog timed out", c.WATCHDOG, causes=(c.STUCK_RANK,
        c.HUNG_TRANSFER), kind=_HUNG),
    Signature(
        "scheduler_timeout", Role.TIMEOUT, ("Watchdog timeout (",), "made no step until SGLang's watchdog timed out",
        "https://github.com/sgl-project/sglang/issues/3836", causes=(c.LATE_RANK, c.HUNG_TRANSFER), kind=_HUNG),
    Signature(
        "xla_timeout", Role.TIMEOUT, ("Termination timeout ",), "timed out in XLA, waiting for its other GPUs",
        c.XLA, "seconds exceeded", (c.LATE_RANK, c.HUNG_TRANSFER), kind=_HUNG),
    Signature(
        "dump_signal", Role.ECHO, ("dump signal", "timeout signal from another rank", "Timeout at NCCL work",
        "Work timeout is detected"),
        "was told that a collective timed out", c.WATCHDOG, r"(?i)timeout", (c.STUCK_RANK,), kind=_HUNG),

    # What follows from an error elsewhere
    Signature(
        "peer_closed", Role.ECHO, ("Connection closed by", "Connection reset by peer", "remote process exited",
        "ncclRemoteError", "Failed to recv, got 0 bytes", "failed to recv, got 0 bytes", "Call to recv", "Broken pipe"),
        "lost its connection to a peer", f"{c.C10D}/NCCLUtils.cpp",
        r"NCCL|nccl|[sS]ocket|gloo|c10d|TCPStore|Dist\w+Error|RuntimeError", (c.PEER_GONE,
        c.HUNG_TRANSFER._replace(why="a path that fails also breaks connections")), _LOOK_EARLIER),
    Signature(
        "nvshmem_bootstrap", Role.ECHO, ("non-zero status: ",), "could not exchange NVSHMEM's set-up with its peers",
        f"{c.NVSHMEM}/host/topo/topo.cpp", r"bootstrap_uid\.cpp|allgather of [\w ]{1,30} failed|bootstrap barrier",
        next_step="A peer most often ended first: give the logs of all ranks. If none did, set "
        "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME to an interface that all nodes share."),
    Signature(
        "nvshmem_stopped", Role.ECHO, ("building transport map failed", "nvshmem initialization failed"),
        "could not start NVSHMEM", f"{c.NVSHMEM}/host/init/init.cu",
        next_step="The reason is in NVSHMEM's lines before it. Give the logs of all ranks, with NVSHMEM_DEBUG=INFO."),
    Signature(
        "ras_dead", Role.ECHO, ("considered dead", "Missing communicator data", "Asynchronous error",
        "Initialization error"), "has failed or gives no answer, says NCCL RAS", c.RAS_GUIDE,
        r"via the RAS|data from \d|errors? on \d+ rank", (c.PEER_GONE,), kind=_HUNG),
    Signature(
        "nccl_error", Role.ECHO, ("NCCL error", "NCCL Error", "ncclSystemError", "ncclInternalError",
        "ncclInvalidUsage", "ncclUnhandledCudaError", "Test NCCL failure", "NCCL communicator was aborted",
        "encountered a fatal error", "Got CQE with error", "[Proxy Service",
        "[Service thread]", "Socket recv failed while polling", "ncclProxyC", "failed: ncclCommInit"),
        "had a call to NCCL fail", c.RUN_GUIDE,
        next_step=f"The reason is in a NCCL WARN line before it. {_ALL_LOGS}"),
    Signature(
        "driver_completion", Role.ECHO, ("got completion with error:",), "had an RDMA transfer fail",
        f"{c.NCCL_ISSUES}/928", kind=_RDMA, next_step=f"The library that sent it logs the status. {_ALL_LOGS}"),
    Signature(
        "teardown", Role.ECHO, ("Some NCCL operations have failed", "taking the entire process down",
        "failure detected by watchdog", "Exception (either an error or timeout)",
        "after attempting to dump debug info"), "was ended by PyTorch, after a collective failed or timed out",
        c.WATCHDOG, next_step=_LOOK_EARLIER, kind=_HUNG),

    # Launchers and the scheduler
    Signature(
        "node_failure", Role.CAUSE, ("DUE TO NODE FAILURE", "Node failure on", "UNCORRECTABLE MEMORY ERROR AT"),
        "was ended by Slurm, because a node failed", f"{c.SLURM}/slurmd/slurmstepd/req.c",
        r"Node failure on (?P<host>[\w.-]+)|\*\*\*",
        next_step="Find the node and the reason with sinfo -R, and in slurmctld's log."),
    Signature(
        "time_limit", Role.STOP, ("DUE TO TIME LIMIT",), "was ended by Slurm at its time limit",
        f"{c.SLURM}/slurmd/slurmstepd/req.c",
        next_step="If it had stopped making progress before that, it hung: run it under netmon-agent trace."),
    Signature(
        "preempted", Role.STOP, ("DUE TO PREEMPTION", "DUE TO JOB REQUEUE"), "was preempted or requeued by Slurm",
        f"{c.SLURM}/slurmd/slurmstepd/req.c", next_step="Nothing here shows a fault. See sacct for the reason."),
    Signature(
        "cancelled", Role.STOP, ("CANCELLED AT", "death signal", "SignalException", "KeyboardInterrupt", *_SIGNAL),
        "was ended from outside, by a person or a launcher", c.ELASTIC,
        r"CANCELLED AT|death signal|SignalException: |KeyboardInterrupt$|" + _signal(15, "SIGTERM", "Terminated"),
        next_step="A launcher ends all ranks when one has failed: give the logs of the other nodes too."),
    Signature(
        "killed", Role.CAUSE, (*_SIGNAL, "Killed"), "was killed (SIGKILL)", c.ELASTIC, _signal(9, "SIGKILL", "Killed")
        + rf"|line \d+: +\d+ Killed |^{PREFIX}Killed\s*$", may_follow=True,
        next_step="That is most often the out-of-memory killer: look in dmesg, and at the job's memory limit."),
    Signature(
        "bus_error", Role.CAUSE, (*_SIGNAL, "Bus error"), "ended with a bus error (SIGBUS)", c.ELASTIC, _signal(7,
        "SIGBUS", "Bus error") + r"|Bus error|\*\*\* SIGBUS ", (c.SHARED_MEMORY,), may_follow=True),
    Signature(
        "segfault", Role.CAUSE, (*_SIGNAL, "Segmentation fault"), "crashed with a segmentation fault", c.ELASTIC,
        _signal(11, "SIGSEGV", "Segmentation fault") + r"|Segmentation fault|\*\*\* SIGSEGV ", may_follow=True,
        next_step="Repeat with PYTHONFAULTHANDLER=1 or a core file to see in which library, and compare library "
        "versions between the nodes."),
    Signature(
        "crash", Role.CAUSE, ("Floating point exception", "Illegal instruction", "free(): ", "double free or corr",
        "malloc(): ", "corrupted size vs", "stack smashing detected", "Memory access fault by GPU"), "crashed",
        c.ELASTIC, r"^(?!.*\w(?:free|malloc)\(\))", may_follow=True,
        next_step="Repeat with PYTHONFAULTHANDLER=1 or a core file to see in which library."),
    Signature(
        "mpi", Role.EXIT, ("An error occurred in MPI_", "unable to reliably start", "lost communication with a remote",
        "not enough slots available", "was unable to launch the specified"), "was ended by MPI", c.RUN_GUIDE,
        next_step="Read the rest of MPI's message. Run hostname with the same mpirun options: if that fails too, check "
        "the host list, ssh between the nodes, and the interface in btl_tcp_if_include and oob_tcp_if_include."),
    Signature(
        "exit", Role.EXIT, (*_SIGNAL, "ChildFailedError", "ProcessRaisedException", "terminate called", "Test failure",
        "non-zero status, thus", "MPI_ABORT was", "Aborted", "Fatal Python error", "EngineDeadError",
        "ActorDiedError", "RendezvousClosedError", "BAD TERMINATION", "exited with code",
        "sigquit from a child"), "ended with an error",
        c.ELASTIC,
        rf"{_TASK}(?:Exited|Abort|signal)|(?:exitcode\s*:|exits with return code =|terminated with exit code) ?-?[1-9]"
        r"|terminated with signal|(?:ChildFailed|EngineDead|ActorDied|RendezvousClosed)Error(?::|$)|RaisedException:"
        r"|terminate called|pid \d+: Test failure|status, thus|MPI_ABORT|core dumped"
        r"|rank \d+ exited with code [1-9]|dumped core|Fatal Python|BAD TERM|sigquit from"
        r"|\*\*\* SIG(?:ABRT|FPE|ILL) "
        rf"|^{PREFIX}Aborted\s*$",
        next_step="The reason is further up in that process's own output: give all of it."),

    # Errors in words that have no row
    Signature(
        "nvshmem", Role.UNKNOWN, ("non-zero status: ", ": NULL value "), "had a call fail inside NVSHMEM",
        f"{c.NVSHMEM}/include/non_abi/nvshmemx_error.h", causes=(c.NVSHMEM_PATH, c.VERSIONS), may_follow=True,
        is_varied=True),
    Signature(
        "ofi_warning", Role.UNKNOWN, ("NCCL WARN NET/OFI",), "logged an error of NCCL's libfabric plugin", c.OFI,
        causes=(c.EFA,), may_follow=True, is_varied=True),
    Signature(
        "nccl_warning", Role.UNKNOWN, ("NCCL WARN",), "logged a warning of NCCL that netmon does not know",
        f"{c.NCCL}/debug.cc",
        next_step="Search NCCL's issues for these words. With NCCL_DEBUG=INFO, the lines before it "
        "show what NCCL was doing.", may_follow=True, is_varied=True),
    Signature(
        "exception", Role.CAUSE, ("Error", "Exception", "what():", "Assertion `", "Assertion '", "StopIteration"),
        "raised an exception", c.ELASTIC, rf"^{PREFIX}(?:[\w.]{{0,80}}[a-zA-Z](?:Error|Exception)(?:\(\w+\))?(?::|$)"
        r"|Exception: |what\(\):|StopIteration(?::|$))|Assertion .{1,200} failed",
        next_step="Read its traceback. Nothing in it that netmon knows points to the network.", may_follow=True,
        is_varied=True),
    Signature(
        "check_failed", Role.CAUSE, ("Check failed: ", "Assertion failed"), "failed an assertion",
        f"{c.DEEPEP}/blob/dd758ca/deep_ep/include/deep_ep/common/exception.cuh",
        r"\bF\d{4,8} .*Check failed|Assertion failed: \S+:\d+, condition", may_follow=True, is_varied=True,
        next_step="Read the condition at that line of the source."),
    Signature(
        "nvshmem_no_memory", Role.MENTION, ("nvidia_peermem detected", "on the specified memory type"),
        "found that NVSHMEM cannot send from GPU memory", c.NVSHMEM_MEMORY.source, "Skipping", (c.NVSHMEM_MEMORY,),
        is_varied=True),
    Signature(
        "nvshmem_skipped", Role.MENTION, ("Skipping",), "left an adapter out of NVSHMEM, which cannot use it",
        c.NVSHMEM_MEMORY.source, r"as an mlx5 device|expected HCA interface|PCI_ATOMIC_MODE|dlopen libibverbs\.",
        is_varied=True, next_step="That is harmless if the job needs only the other adapters. IBGDA needs libibverbs, "
        "and NVIDIA adapters with names such as mlx5_0 that are listed in NVSHMEM_HCA_LIST."),
    Signature(
        "nvshmem_doorbell", Role.MENTION, ("cannot map UAR",), "could not map an adapter's doorbell for IBGDA",
        c.NVSHMEM_MEMORY.source, "Skipping", is_varied=True, next_step="NVSHMEM leaves that adapter out. Look in "
        "/proc/driver/nvidia/params for PeerMappingOverride=1, or install GDRCopy so that the CPU can ring it."),
    Signature(
        "no_provider", Role.MENTION, ("no userspace device-specific driver",), "cannot use an RDMA adapter, because "
        "libibverbs has no driver for it", f"{c.NCCL_ISSUES}/1044", next_step="If the job should use RDMA, install "
        "rdma-core's providers (ibverbs-providers), also in its container, until ibv_devinfo lists the adapter."),
    Signature(
        "nvshmem_gid", Role.MENTION, ("in ib_roce_get_version_num",), "could not read a GID's RoCE version for NVSHMEM",
        f"{c.NVSHMEM}/modules/transport/common", next_step="Containers often hide some GIDs. If the job fails, set "
        "NVSHMEM_IB_GID_INDEX to the RoCE v2 entry that show_gids lists inside the job."),
    Signature(
        "nvshmem_line", Role.MENTION, (":nvshmem",), "logged a message of NVSHMEM that netmon does not know",
        f"{c.NVSHMEM}/include/non_abi/nvshmemx_error.h",
        r"\.(?:cpp|cu):nvshmem\w+:\d+: (?!init failed for transport: IBGDA)", is_varied=True,
        next_step="Repeat with NVSHMEM_DEBUG=INFO."),
    Signature(
        "xla_waiting", Role.MENTION, ("and may be stuck",), "waited long in XLA for other ranks or GPUs", c.XLA,
        next_step="It is harmless if the job went on. If not, check that every process runs the same computations, and "
        "see with py-spy dump where each is."),
    Signature(
        "warning_line", Role.MENTION, (), "logged a warning that names an error", c.WATCHDOG,
        next_step="If the run ended here, this may be why.", is_varied=True),
    Signature(
        "nccl_setup", Role.MENTION, ("[Async thread]",), "had NCCL's set-up return an error", f"{c.NCCL}/group.cc",
        r"-> [1-6] \[Async", next_step=f"The reason is in a NCCL WARN line before it. {_ALL_LOGS}"),
    Signature(
        "traceback", Role.MENTION, ("Traceback (most recent call last)",), "printed a Python traceback", c.ELASTIC,
        next_step="Read it to its last line, which names the exception."),
    Signature(
        "error_line", Role.MENTION, ("ERROR", "FATAL", "CRITICAL", "[E", "[F", *GLOG_MARKS, ": E ", ": F ",
        "srun: error", "slurmstepd: error"), "logged an error that netmon does not know", c.WATCHDOG,
        r"(?:^|[\s\[|:])(?:ERROR|FATAL|CRITICAL)[\]:\s|].*\w|\[[EF]\d{0,4} [\w:. ]{0,60}\.[ch]\w*:\d|(?:srun"
        r"|slurmstepd): error|(?:\bE\d{4,8} \d\d:[\d:.]{5,20} +\d+|\d: [EF]) \S{1,200}:\d+\] ",
        next_step="Read the log around this line.", is_varied=True),
)
# fmt: on
BY_ID = {row.id: row for row in SIGNATURES}
_ROWS_OF_MARK: dict[str, list[int]] = {}
for _index, _row in enumerate(SIGNATURES):
    for _mark in _row.marks:
        _ROWS_OF_MARK.setdefault(_mark, []).append(_index)
_compiled = cache(re.compile)
_ERROR = re.compile(r"NCCL WARN|:\[E|Error: |DeepEP |\[Async thread")
# A program that logs an error at this level has caught it.
_WARNING = re.compile(r".{0,160}?(?:\bWARNING\b|[a-z]Warning: |\bW\d{4} \d)")
# A traceback quotes the program's source, whose words may be those of an error that was never raised.
_SOURCE = re.compile(r'File "[^"]+", line \d|  raise \w|\.py:\d+\] {5}')
_RAISED = re.compile(r"NCCL WARN|\]: [\w.]+Error|^[\w.]+Error|exitcode")


def match(line: str, marks: Collection[str]) -> tuple[Signature | None, re.Match[str] | None]:
    """Returns the first row that fits a line which holds these marks."""
    # A script's comment or command and a notice of NCCL are no errors, unless one was written into their line.
    if line.startswith(("+ ", "++ ")) or ((line.startswith("# ") or "NCCL INFO" in line) and not _ERROR.search(line)):
        return None, None
    if _SOURCE.search(line) and not _ERROR.search(line):
        return None, None
    for index in sorted({index for mark in marks for index in _ROWS_OF_MARK.get(mark, ())}):
        row = SIGNATURES[index]
        if found := _compiled(row.pattern).search(line):
            is_warning = row.role is Role.CAUSE and _WARNING.match(line) and not _RAISED.search(line)
            return BY_ID["warning_line"] if is_warning else row, found
    return None, None
