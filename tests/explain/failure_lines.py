"""Error lines in the layouts of the libraries' sources, with made-up hosts and figures."""


def warn(message, host="gpu01", time=None):
    return (f"[2026-06-03 {time}] " if time else "") + f"{host}:811:902 [0] misc/file.cc:93 NCCL WARN {message}\n"


def info(message, host="gpu01"):
    return f"{host}:811:840 [0] NCCL INFO {message}\n"


def ucx(message, layer="IB"):
    return f"[gpu01:811:0:811] ib_mlx5_log.c:93  {message} on mlx5_2:1/{layer} (synd 0x4 vend 0x51 hw_synd 0/0)\n"


def torch(rank, message, time="17:48:01"):
    return f"[rank{rank}]:[E603 {time}.005271823 ProcessGroupNCCL.cpp:632] {message}\n"


def watchdog(rank, number=1580, operation="ALLREDUCE", elements=64, group="0(default_pg)", time="17:48:01"):
    work = f"WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn={elements}, NumelOut=64, Timeout(ms)=600000)"
    caught = f"[Rank {rank}] Watchdog caught collective operation timeout: {work} ran for 600068 milliseconds"
    detected = f"[PG ID 0 PG GUID {group} Rank {rank}]  failure detected by watchdog at work sequence id: {number} PG"
    return torch(rank, caught, time) + torch(rank, detected, time)


def idle(rank):
    told = "Received a dump signal due to a collective timeout from rank 3 and we will try our best to dump"
    status = "Last enqueued NCCL work: 1579, last completed NCCL work: 1579.This is"
    return torch(rank, f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] {told}. {status}")


ERROR_12 = "NET/IB : Got completion from peer 10.0.0.2<4> with error 12, opcode 0, len 0, vendor err 129"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
TORCHRUN = """torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
Root Cause (first observed failure):
[0]:
  time      : 2026-06-03_17:48:00
  host      : gpu07
  rank      : 51 (local_rank: 3)
  exitcode  : -9 (pid: 4711)
"""
RAS_COUNTS = """#0-0 (0123456789abcdef) MISMATCH
  Communicator ranks have different AllReduce operation counts
  6 ranks have launched up to operation 91
  2 ranks have launched up to operation 90
  Rank 4 -- GPU 0 managed by process 5012 on node 10.0.0.2
  Rank 5 -- GPU 1 managed by process 5013 on node 10.0.0.2
"""
NOT_JOINED = """Not all ranks joining collective, sequence number: 77
internal record id: 76
group info: 5:TENSOR
collective: nccl:_all_gather_base
missing ranks: {9, 2}
"""
WRONG_SIZE = """Collective sequence number: 4 has errors
group info: 0:default_pg
collective: nccl:all_reduce
error msg: Culprit rank 6; Error type: SIZE_OR_SYNTAX_MISMATCH, Expected input sizes: '[[2]]' does not match
"""

# Each row of the table of signatures has a line here.
LINES = {
    "no_sharp": warn("NET/IB : SHARP coll init error: No resources(-7)"),
    "nvshmem_doorbell": "WARN: GPU cannot map UAR of device mlx5_4. Skipping...\n",
    "no_provider": "libibverbs: Warning: no userspace device-specific driver found for uverbs7\n",
    "local_p2p": warn("failed to peer with device 2: 711 peer mapping resources exhausted"),
    "nvml": warn("nvmlDeviceGetHandleByIndex(3) failed: Unknown Error"),
    "topology": warn("Could not find NET with id 5"),
    "bad_setting": warn("No algorithm/protocol available for function Broadcast with datatype ncclInt8."),
    "bad_call": warn("Broadcast : invalid root 9 (root should be in the 0..8 range)"),
    "adapter_removed": "[gpu01:811:a] cm.c:9 UCX ERROR got error event RDMA_CM_EVENT_DEVICE_REMOVAL\n",
    "failover": warn("NET/IB: Device 1 marked as failed. Initiating recovery? Yes"),
    "nvshmem_retries": "ibrc.cpp:93: non-zero status: 12 ibv_poll_cq failed, status: 12\n",
    "nvshmem_protection": "ibrc.cpp:93: non-zero status: 4 ibv_poll_cq failed, status: 4\n",
    "nvshmem_no_memory": "WARN: device mlx5_6 cannot allocate buffer on the specified memory type. Skipping...\n",
    "nvshmem_skipped": "WARN: device bnxt_re2 is not enumerated as an mlx5 device. Skipping...\n",
    "nvshmem_gid": "WARN: IB: open failed in ib_roce_get_version_num: No such file or directory\n",
    "no_driver": "RuntimeError: No CUDA GPUs are available\n",
    "no_library": "./all_reduce_perf: error while loading shared libraries: libnccl.so.2: cannot open it\n",
    "scheduler_timeout": "[2026-01-05 10:11:12 TP0] Watchdog timeout (self.watchdog_timeout=300)\n",
    "driver_completion": "mlx5: gpu01: got completion with error:\n",
    "crash": "free(): invalid pointer\n",
    "mpi": "ORTE was unable to reliably start one or more daemons.\n",
    "warning_line": "WARNING: CUDA out of memory, so the batch is halved\n",
    "nccl_setup": info("group.cc:65 -> 2 [Async thread]"),
    "noise": torch(0, "ProcessGroupNCCL preparing to dump debug info."),
    "async_notice": warn("NET/IB : mlx5_0:1 Got non-fatal async event: client reregistration(17)"),
    "fallback": warn("NET/OFI aws-ofi-nccl initialization failed"),
    "setting_ignored": warn("NCCL_WORK_FIFO_BYTES=3 is being ignored because it is not a power of 2."),
    "store_gone": '[rank1]:[W603 17:48:01 ProcessGroupNCCL.cpp:1] Failed to check the "should dump" flag: Broken pipe',
    "nvshmem_notice": "ibgda.cpp:3400: non-zero status: 16 ibv_dealloc_pd failed",
    "gpu_memory": OUT_OF_MEMORY,
    "host_memory": "slurmstepd: error: Detected 1 oom_kill event in StepId=4100.0.",
    "nvlink_error": "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution",
    "gpu_fault": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "nvls": warn("Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1 'invalid'."),
    "fabric_manager": warn("Cuda failure 802 'system not yet initialized'"),
    "mnnvl": warn("MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX channel"),
    "versions": warn("Mismatched NCCL version detected : rank 8 version 22703 rank 0 version 22602"),
    "duplicate_gpu": warn("Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1b000"),
    "shared_memory": warn("Error: failed to extend /dev/shm/nccl-Ab to 9637892 bytes, error: No space left (28)"),
    "open_files": warn("ncclOsSocketTryAccept: Accept failed: Too many open files"),
    "nccl_cuda": warn("Cuda failure 1 'invalid argument'"),
    "launch_failure": "torch.AcceleratorError: CUDA error: unspecified launch failure",
    "cuda": "RuntimeError: CUDA error: an illegal memory access was encountered",
    "port_error": warn("NET/IB : mlx5_3:1 Got non-fatal async event: port error(10)"),
    "address_change": warn("NET/IB : mlx5_0:1 GID table changed"),
    "queue_fault": warn("NET/IB : mlx5_0:1 async fatal event on QP (0x7f) qpn=3: local access violation work queue"),
    "adapter_fault": warn("NET/IB : mlx5_0:1 async fatal event: local catastrophic error"),
    "retries_spent": warn("NET/IB: Got completion from peer 10.0.0.2<4> with status=IBV_WC_RETRY_EXC_ERR(12) opcode"),
    "protection": warn("NET/IB: Got completion from peer 10.0.0.2<4> with status=4 opcode=0 len=0 vendor err 81"),
    "remote_refusal": "ibrc.cpp:962: non-zero status: 7 ibv_poll_cq failed, status: 10",
    "flushed": warn("NET/IB : Got completion with error 5, opcode 0, len 0, vendor err 249"),
    "completion": warn("NET/IB : Got completion with error 21, opcode 0, len 0, vendor err 1"),
    "nvshmem_connect": "ibrc.cpp:418: non-zero status: 110 ibv_modify_qp failed",
    "no_route": warn("Call to ibv_modify_qp failed with error Network is unreachable"),
    "bad_address": warn("Call to ibv_modify_qp failed with error No such device"),
    "registration": warn("Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"),
    "queue_creation": warn("Call to ibv_create_cq failed with error Cannot allocate memory"),
    "mixed_adapters": warn("NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB. Try selecting"),
    "nvshmem_transport": "topo.cpp:468: [GPU 0] Peer GPU 8 is not accessible, exiting ...",
    "nvshmem_mismatch": "bootstrap_uid.cpp:bootstrap_net_recv:99: Message truncated : received 16 bytes instead of 4",
    "nvshmem_bootstrap": "init.cu:410: non-zero status: -6 allgather of host hashes failed",
    "nvshmem_stopped": "init.cu:1114: non-zero status: 7 building transport map failed",
    "verbs_retries": ucx("Transport retry count exceeded"),
    "verbs_flushed": ucx("WR flushed because QP in error state"),
    "verbs_completion": ucx("Local protection"),
    "xla_timeout": "2026-06-03 17:48:01.000001: F rendezvous.cc:77] Termination timeout for `a` of 40 seconds exceeded",
    "xla_waiting": "2026-06-03 17:48:01.000001: E rendezvous.cc:38] It has waited for 10 seconds and may be stuck.",
    "queue_connect": "E0603 17:48:01.000001 811 endpoint.cpp:93] Failed to modify QP to RTR: Connection timed out",
    "ofi_completion": warn("NET/OFI Request 0x7f completed with error. RC: 5. Error: unknown error."),
    "no_plugin": warn("Error: network IB not found."),
    "size_mismatch": warn("NET/Socket : peer 10.0.0.2<4> message truncated : receiving 1048576 bytes instead of 65536"),
    "call_mismatch": "RuntimeError: Detected mismatch between collectives on ranks. Rank 0 is running collective",
    "rank_mismatch": warn("Bootstrap Root : rank 1 of 8 ranks has already checked in"),
    "no_interface": warn("Bootstrap : no socket interface found"),
    "port_in_use": "torch.distributed.DistNetworkError: failed to listen, message: address already in use",
    "no_connection": warn(
        "socketPollConnect: connect to 172.17.0.1<4> returned No route to host, exceeded error retry"
    ),
    "watchdog": watchdog(3).splitlines()[0],
    "deepep_host": "RuntimeError: DeepEP error: CPU recv timeout",
    "deepep_kernel": "DeepEP combine forwarder (RDMA check) timeout, channel: 1, RDMA: 0, nvl: 2, dst RDMA: 1",
    "nvshmem_timeout": "proxy.cpp:progress:700: received timeout signal from GPU thread(s) in nvshmem_barrier",
    "store_timeout": "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 1/2 joined.",
    "gloo_timeout": "RuntimeError: [gloo/transport/tcp/buffer.cc:81] Timed out waiting 1800000ms for recv operation",
    "heartbeat": torch(2, "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress"),
    "dump_signal": idle(2),
    "peer_closed": warn("socketProgress: Connection closed by remote peer gpu02<5000>"),
    "ras_dead": "  1 job process is considered dead (unreachable via the RAS network)",
    "nccl_error": "gpu01: Test NCCL failure common.cu:1005 'unhandled system error'",
    "teardown": torch(2, "[Rank 2] To avoid data inconsistency, we are taking the entire process down."),
    "node_failure": "srun: error: Node failure on gpu09",
    "time_limit": "slurmstepd: error: *** JOB 4100 ON gpu01 CANCELLED AT 2026-06-03T17:48:01 DUE TO TIME LIMIT ***",
    "preempted": "slurmstepd: error: *** JOB 4100 ON gpu01 CANCELLED AT 2026-06-03T17:48:01 DUE TO PREEMPTION ***",
    "cancelled": "slurmstepd: error: *** JOB 4100 ON gpu01 CANCELLED AT 2026-06-03T17:48:01 ***",
    "killed": "srun: error: gpu02: task 9: Killed",
    "bus_error": "[gpu01:811] Signal: Bus error (7)",
    "segfault": "mpirun noticed that process rank 3 with PID 0 on node gpu01 exited on signal 11 (Segmentation fault).",
    "exit": "srun: error: gpu02: tasks 8-15: Exited with exit code 1",
    "nvshmem": "init.cu:1044: non-zero status: 7 nvshmem detect topo failed",
    "ofi_warning": warn("NET/OFI Couldn't open a fabric access domain. RC: -12"),
    "nccl_warning": warn("Proxy append out of bounds"),
    "exception": "[rank5]: KeyError: 'labels'",
    "check_failed": "Assertion failed: csrc/kernels/internode.cu:322, condition: num_rc_per_pe >= num_channels",
    "nvshmem_line": "transport.cpp:nvshmemi_transport_init:229: init failed for remote transport: ibrc",
    "traceback": "Traceback (most recent call last):\n  File 'a.py', line 1\nqueue.Empty",
    "error_line": "2026-06-03 17:48:01 | ERROR | the checkpoint could not be written",
}
