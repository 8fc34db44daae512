"""The causes that have been confirmed for a failure somewhere, each with its source and what rules it out."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

NCCL = "https://github.com/NVIDIA/nccl/blob/5067397c/src"
_GUIDE = "https://github.com/NVIDIA/nccl/blob/5067397c/docs/userguide/source/troubleshooting"
NET_GUIDE, GPU_GUIDE = f"{_GUIDE}/networking_troubleshooting.rst", f"{_GUIDE}/gpu_troubleshooting.rst"
RUN_GUIDE, RAS_GUIDE = f"{_GUIDE}/runtime_and_mpi_issues.rst", f"{_GUIDE}/ras.rst"
EVENTS, CONNECT, INIT = f"{NCCL}/transport/net_ib/common.cc", f"{NCCL}/transport/net_ib/connect.cc", f"{NCCL}/init.cc"
TORCH = "https://github.com/pytorch/pytorch/blob/main"
C10D = f"{TORCH}/torch/csrc/distributed/c10d"
WATCHDOG, STORE, WRAPPER = f"{C10D}/ProcessGroupNCCL.cpp", f"{C10D}/TCPStore.cpp", f"{C10D}/ProcessGroupWrapper.cpp"
ELASTIC = f"{TORCH}/torch/distributed/elastic/multiprocessing/errors/__init__.py"
SLURM = "https://github.com/SchedMD/slurm/blob/284c3b95f0/src"
DEEPEP = "https://github.com/deepseek-ai/DeepEP"
DEEPEP_KERNELS = f"{DEEPEP}/blob/dd758ca/csrc/kernels/legacy/internode.cu"
NVSHMEM = "https://github.com/NVIDIA/nvshmem/blob/2d7d25f/src"
OFI = "https://github.com/aws/aws-ofi-nccl"
UCX = "https://github.com/openucx/ucx/blob/8fe843cb/src/uct/ib/mlx5/ib_mlx5_log.c"
XLA = "https://github.com/openxla/xla/blob/main/xla/service/rendezvous.cc"
NCCL_ISSUES = "https://github.com/NVIDIA/nccl/issues"
# DeepEP V2 and the intranode kernels of V1 print these.
_WITHOUT_NVSHMEM = re.compile(
    r"scale-?(?:out|up)|barrier timeout|DeepEP (?:notify|PP) |CPU (?:recv|wait)|(?:send|receiv)ers,"
)


class Setup(NamedTuple):
    """What the input shows of the job. What it does not show rules nothing out."""

    text: str = ""  # the line of the error
    link_layer: str | None = None  # IB or RoCE
    settings: Mapping[str, str] = {}
    versions: Mapping[str, str] = {}
    is_one_node: bool = False
    lacks_gpudirect: bool = False
    has_run: bool = False  # the job moved data before it failed, so its set-up can work
    has_joined: bool = False  # all ranks are known to have entered the collective

    def version(self, library: str) -> tuple[int, ...]:
        """Returns the parts of a library's version, or nothing if it is not known."""
        return tuple(int(part) for part in self.versions.get(library, "").split(".") if part.isdecimal())

    @property
    def lacks_route(self) -> bool:
        """A node on which a process is missing refuses the connection instead."""
        return "No route to host" in self.text or "Network is unreachable" in self.text

    @property
    def may_be_new_roce(self) -> bool:
        return self.link_layer != "IB" and not self.has_run

    @property
    def may_be_new_nvshmem(self) -> bool:
        return not (self.has_run or self.is_one_node or _WITHOUT_NVSHMEM.search(self.text))


class Cause(NamedTuple):
    name: str
    why: str
    confirm: str
    source: str
    fits: Callable[[Setup], bool] = lambda _: True


def _picks_gid(setup: Setup) -> bool:
    """GID 0 is the link-local address, so a line that shows another rules it out."""
    return setup.version("nccl") >= (2, 21) or bool(re.search(r"GID index [1-9]|localGid (?!fe80)[\da-f:]", setup.text))


def _lost_segment(setup: Setup) -> bool:
    return "attaching" in setup.text and "No such file" in setup.text


GID_UNSET = Cause(
    "The GID index",
    "on RoCE, NCCL before 2.21 takes GID 0 unless it is told another, and that is seldom the routable RoCE v2 address",
    "run show_gids on both nodes, and set NCCL_IB_GID_INDEX (for NVSHMEM, NVSHMEM_IB_GID_INDEX) to the RoCE v2 entry "
    "with the port's IPv4 address, often 3",
    f"{NCCL_ISSUES}/426",
    lambda s: s.may_be_new_roce and "NCCL_IB_GID_INDEX" not in s.settings and not _picks_gid(s),
)
GID_SET = Cause(
    "The GID index that was set",
    "NCCL_IB_GID_INDEX must name a RoCE v2 address on every adapter, and indexes differ between nodes and containers",
    "compare it with show_gids on both nodes; with NCCL 2.21 or later, leave it unset",
    NET_GUIDE,
    lambda s: s.may_be_new_roce and "NCCL_IB_GID_INDEX" in s.settings,
)
GID_PICKED = Cause(
    "The GID that was picked",
    "NCCL needs a RoCE v2 address that the peer can reach on each adapter",
    "run show_gids on both nodes, and leave adapters with no such address out of NCCL_IB_HCA",
    NET_GUIDE,
    lambda s: s.may_be_new_roce and "NCCL_IB_GID_INDEX" not in s.settings and _picks_gid(s),
)
GID = (GID_UNSET, GID_SET, GID_PICKED)
RAILS = Cause(
    "No route between rails",
    "where only adapters with the same number reach each other, rings work but other patterns connect across rails",
    "repeat with NCCL_CROSS_NIC=0; if that works, add routes between the rails' subnets or keep the setting",
    f"{NCCL_ISSUES}/2013",
    lambda s: s.settings.get("NCCL_CROSS_NIC") != "0",
)
NEW_RAILS = RAILS._replace(fits=lambda s: RAILS.fits(s) and not s.has_run)
UNREACHABLE = Cause(
    "An adapter that cannot reach its peer",
    "a storage or management adapter may have been picked, or a switch may filter or not route the traffic",
    "run ib_write_bw between the two adapters with the job's GID index and traffic class, and name only the compute "
    "adapters in NCCL_IB_HCA",
    f"{NCCL_ISSUES}/426",
    lambda s: not s.has_run,
)
NVSHMEM_UNREACHABLE = UNREACHABLE._replace(confirm=UNREACHABLE.confirm.replace("NCCL_IB_HCA", "NVSHMEM_HCA_LIST"))
PEER_GONE = Cause(
    "The peer ended first",
    "a process that crashes or is killed stops answering, and its peers then report a network error",
    "read the peer's log, and dmesg on its node for an Xid or the out-of-memory killer",
    f"{C10D}/NCCLUtils.cpp",
    lambda s: s.has_run or not s.lacks_route,
)
LOSSY_PATH = Cause(
    "A link that flaps or loses packets",
    "a transfer fails once all its retries have timed out",
    "run netmon-agent check on both nodes; a higher NCCL_IB_TIMEOUT rides out short losses, but repairs nothing",
    f"{NCCL_ISSUES}/902",
)
VERBS_PATH = LOSSY_PATH._replace(
    confirm="run netmon-agent check on both nodes, and look for errors on the links between switches", source=UCX
)
VERBS_GID = Cause(
    "The adapter or the GID that the library picked",
    "on RoCE, both ends need an address that the other can reach",
    "run ib_write_bw between the two adapters, and give the library an entry of show_gids that works, as in "
    "UCX_IB_GID_INDEX",
    UCX,
    lambda s: s.may_be_new_roce,
)
FLAPPING = Cause(
    "A flapping link",
    "the adapter reports a port error when its link leaves the active state",
    "run netmon-agent check and mlxlink on these nodes, and look for link-down lines in dmesg; if several nodes lost "
    "a port at one time, look at the switch that they share",
    f"{NCCL_ISSUES}/905",
)
ACS = Cause(
    "PCIe ACS or the IOMMU",
    "they redirect the adapter's direct access to GPU memory, which then fails or hangs",
    "repeat with NCCL_NET_GDR_LEVEL=0; if that works, look for `ACSCtl: SrcValid+` in sudo lspci -vvv and turn ACS "
    "off (a virtual machine needs ATS instead)",
    f"{NCCL_ISSUES}/928",
    lambda s: not s.lacks_gpudirect,
)
LOCAL_P2P = Cause(
    "Transfers between GPUs that never arrive",
    "with PCIe ACS or the IOMMU on, the first collectives of a job can hang",
    "repeat with NCCL_P2P_DISABLE=1; if that works, look for `ACSCtl: SrcValid+` in sudo lspci -vvv",
    GPU_GUIDE,
    lambda s: not s.has_run and s.settings.get("NCCL_P2P_DISABLE") != "1",
)
MEMLOCK = Cause(
    "The limit on locked memory",
    "RDMA pins its queues and buffers, and containers and Slurm jobs often inherit a small limit",
    "print ulimit -l from inside the job; it should be unlimited (limits.conf, or docker's --ulimit memlock=-1)",
    NET_GUIDE,
    lambda s: not re.search("Bad address|Invalid argument|not supported", s.text),  # The limit gives other errors.
)
PEER_MEMORY = Cause(
    "The adapter cannot map GPU memory",
    "GPUDirect RDMA needs nvidia_peermem or DMA-BUF, built for the driver and the RDMA stack that are running",
    "check lsmod for nvidia_peermem, and dmesg; with NCCL, see whether the job works with NCCL_NET_GDR_LEVEL=0",
    GPU_GUIDE,
    lambda s: not s.lacks_gpudirect,
)
OFI_MEMORY = Cause(
    "An old libfabric",
    "with NCCL 2.19 or later, that of EFA installers before 1.29.1 cannot register GPU memory",
    "see fi_info --version, and update it or repeat with FI_EFA_SET_CUDA_SYNC_MEMOPS=0",
    "https://github.com/awslabs/awsome-distributed-ai/issues/203",
    lambda s: "NET/OFI" in s.text and "Invalid argument" in s.text and not (0,) < s.version("nccl") < (2, 19),
)
NVSHMEM_MEMORY = PEER_MEMORY._replace(
    confirm="check lsmod for nvidia_peermem on the host, and see why each transport failed with NVSHMEM_DEBUG=INFO",
    source=f"{NVSHMEM}/modules/transport/ibgda/ibgda.cpp",
)
NVSHMEM_ACS = ACS._replace(
    confirm="run ib_write_bw --use_cuda between the two nodes; if it fails too, look for `ACSCtl: SrcValid+` in sudo "
    "lspci -vvv and turn ACS off (a virtual machine needs ATS instead)"
)
MIXED_ADAPTERS = Cause(
    "Adapters of different kinds",
    "NCCL takes every active adapter, also those for storage or management",
    "name the same compute adapters on every node, as in NCCL_IB_HCA==mlx5_0,mlx5_1",
    CONNECT,
)
INTERFACE = Cause(
    "The wrong network interface, or a firewall",
    "ranks meet over TCP first, and an interface that is up, such as docker0, need not reach the other nodes",
    "set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that all nodes share, and try the address and port "
    "from the node that failed",
    NET_GUIDE,
    lambda s: not s.has_run,
)
NOT_STARTED = Cause(
    "A rank that never arrived",
    "all ranks wait for one that has not started, is still loading, or has ended",
    "check that every node started its ranks with the same MASTER_ADDR, port and world size, and read rank 0's log",
    STORE,
    lambda s: not s.lacks_route,
)
SHARED_MEMORY = Cause(
    "Too little shared memory",
    "a container's /dev/shm is small by default, and systemd may clear it when a user logs out",
    "run df -h /dev/shm in the job; give docker --shm-size=1g or more, and set RemoveIPC=no in logind.conf",
    RUN_GUIDE,
    lambda s: not _lost_segment(s),
)
LOST_SEGMENT = Cause(
    "A peer's shared memory that this rank cannot see",
    "systemd may clear /dev/shm when a user logs out, containers may each have their own, and a rank that ends "
    "removes its part",
    "look for an earlier error of the node's other ranks, give them one /dev/shm, and set RemoveIPC=no in logind.conf",
    RUN_GUIDE,
    _lost_segment,
)
CUMEM_HOST = Cause(
    "NCCL's cuMem host allocations",
    "from 2.24 they are on by default, and they fail in containers and virtual machines without NUMA support",
    "repeat with NCCL_CUMEM_HOST_ENABLE=0",
    RUN_GUIDE,
    lambda s: (
        "invalid argument" in s.text
        and not s.has_run
        and s.settings.get("NCCL_CUMEM_HOST_ENABLE") != "0"
        and not (0,) < s.version("nccl") < (2, 23)
    ),
)
OPEN_FILES = Cause(
    "The limit on open files", "a large job needs tens of thousands", "print ulimit -n in the job", RUN_GUIDE
)
FABRIC_MANAGER = Cause(
    "Fabric Manager or the NVSwitches",
    "NVLink SHARP needs both in order, and Fabric Manager must match the driver",
    "repeat with NCCL_NVLS_ENABLE=0, and read systemctl status nvidia-fabricmanager and its log",
    f"{NCCL}/transport/nvls.cc",
)
IMEX = Cause(
    "The IMEX service or its channels",
    "NVLink between nodes needs both",
    "run nvidia-imex-ctl -N and list /dev/nvidia-caps-imex-channels; NCCL_MNNVL_ENABLE=0 runs without them",
    f"{NCCL}/mnnvl.cc",
)
VERSIONS = Cause(
    "Library versions that do not match",
    "all ranks must load the same NCCL and NVSHMEM, built for a CUDA that the driver supports",
    "compare the versions that NCCL_DEBUG=INFO prints and nvidia-smi on all nodes, and see with ldd which are loaded",
    INIT,
)
GPU_MAPPING = Cause(
    "How ranks are mapped to GPUs",
    "each rank needs a GPU of its own",
    "call torch.cuda.set_device(LOCAL_RANK) first, and compare the ranks of a node with CUDA_VISIBLE_DEVICES",
    INIT,
)
DIFFERENT_CALLS = Cause(
    "Ranks that call different collectives",
    "a branch, a loop or a tensor's size may depend on the rank or on its data, as an uneven last batch does",
    "repeat with TORCH_DISTRIBUTED_DEBUG=DETAIL, which compares each call",
    WRAPPER,
)
DIFFERENT_SETTINGS = Cause(
    "NCCL settings that differ between ranks",
    "ranks with another NCCL_ALGO, NCCL_PROTO or version cut the same collective into other sizes",
    "compare env | grep NCCL_ and /etc/nccl.conf on all nodes",
    f"{NCCL}/transport/net_socket.cc",
)
STUCK_RANK = Cause(
    "A rank that is stuck, slow or gone",
    "all ranks time out when one is late: loading data, saving a checkpoint, compiling, or killed",
    "run with TORCH_FR_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, then netmon why --traces on the dumps",
    WATCHDOG,
    lambda s: not s.has_joined,
)
LATE_RANK = STUCK_RANK._replace(confirm="while it hangs, see with py-spy dump where each rank is")
HUNG_TRANSFER = Cause(
    "A link or a GPU that stopped",
    "a timeout alone does not show it, but either holds up a collective that all ranks have entered",
    "look for NCCL WARN lines in all ranks' logs and for an Xid in dmesg, and run netmon-agent check on the nodes",
    WATCHDOG,
)
NVSHMEM_VERSION = Cause(
    "The NVSHMEM version",
    "NVSHMEM 3.5.19 and later lay out queue pairs in a way that some releases of DeepEP V1 misread",
    "build and run DeepEP with an NVSHMEM before 3.5, or apply its pull request 564",
    f"{DEEPEP}/issues/553",
    lambda s: s.may_be_new_nvshmem and not ((0,) < s.version("nvshmem") < (3, 5)),
)
NVSHMEM_PATH = Cause(
    "NVSHMEM's path between the nodes",
    "it picks its adapters, GID index and traffic class apart from NCCL, so NCCL may work where it does not",
    "run NVSHMEM's shmem_put_bw between two nodes, and check NVSHMEM_HCA_LIST and NVSHMEM_IB_GID_INDEX",
    f"{DEEPEP}/issues/137",
    lambda s: s.may_be_new_nvshmem,
)
EP_PEER = Cause(
    "A rank that did not call it",
    "DeepEP waits for every rank of the group, so one that crashed or is busy makes the others time out",
    "look for an earlier error, or a rank with no timeout, in all ranks' logs",
    DEEPEP_KERNELS,
)
EFA = Cause(
    "The set-up of libfabric",
    "the plugin needs a provider that matches the adapters and reaches the peer",
    "repeat with FI_LOG_LEVEL=warn, and run fi_info on both nodes",
    OFI,
    lambda s: not s.has_run,
)
