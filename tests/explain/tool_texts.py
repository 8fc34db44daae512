"""Made-up output in the layouts of the diagnostic tools."""


def perftest(rows, title="RDMA_Write BW Test", unit="Gb/sec", device="mlx5_0", before=""):
    lines = [
        f"{before}                    {title}",
        f" Dual-port       : OFF\t\tDevice         : {device}",
        " Number of qps   : 1\t\tTransport type : IB",
        " Mtu             : 1024[B]",
        " Link type       : Ethernet",
        f" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]",
        *(f" {size}    5000     0.00      {rate:.2f}  \t\t   0.025234" for size, rate in rows.items()),
    ]
    return "\n".join(lines) + "\n"


def ibstat(*ports, chip="MT4129"):
    """Each port is a rate, or a state."""
    return "".join(
        f"CA 'mlx5_{n}'\n\tCA type: {chip}\n\tSystem image GUID: 0x{n + 1:016x}\n\tPort 1:\n"
        f"\t\tState: {port if isinstance(port, str) else 'Active'}\n"
        f"\t\tPhysical state: {'Polling' if port == 'Down' else 'LinkUp'}\n"
        f"\t\tRate: {10 if port == 'Down' else 400 if isinstance(port, str) else port}\n\t\tLink layer: InfiniBand\n"
        for n, port in enumerate(ports)
    )


def devinfo(*widths):
    return "".join(
        f"hca_id:\tmlx5_{n}\n\tsys_image_guid:\t\t\ta088:c203:0000:000{n}\n\tvendor_part_id:\t\t\t4129\n"
        f"\tboard_id:\t\t\tMT_0000000838\n\t\tport:\t1\n"
        f"\t\t\tstate:\t\t\t{'PORT_ACTIVE (4)' if width else 'PORT_DOWN (1)'}\n\t\t\tlink_layer:\t\tInfiniBand\n"
        f"\t\t\tactive_width:\t\t{width or 4}X (2)\n\t\t\tactive_speed:\t\t100.0 Gbps (128)\n"
        f"\t\t\tphys_state:\t\t{'LINK_UP (5)' if width else 'POLLING (2)'}\n"
        for n, width in enumerate(widths)
    )


def nvlinks(*gpus, name="NVIDIA H100 80GB HBM3"):
    """Each GPU is a string with a 1 for each link that is up, or None if nvidia-smi finds no link."""
    lines = []
    for n, links in enumerate(gpus):
        lines.append(f"GPU {n}: {name} (UUID: GPU-00000000-0000-0000-0000-{n:012})")
        lines += [f"\t Link {i}: {'26.562 GB/s' if up == '1' else '<inactive>'}" for i, up in enumerate(links or "")]
        lines += ["NVML: Unable to retrieve NVLink information as all links are inActive"] * (links is None)
    return "\n".join(lines) + "\n"


def nvlink_errors(count, counter="CRC Errors"):
    return nvlinks("") + f"\t Link 0: Replay Errors: 0\n\t Link 4: {counter}: {count}\n"


def matrix(cut_off=None):
    lines = ["\t" + "\t".join(f"GPU{n}" for n in range(8)) + "\tNIC0\tCPU Affinity"]
    for row in range(8):
        cells = [" X " if row == column else "SYS" if cut_off in (row, column) else "NV18" for column in range(8)]
        lines.append("\t".join([f"GPU{row}", *cells, "PIX", "0-55"]))
    return "\n".join(lines) + "\n"


ADAPTER = "Infiniband controller: Mellanox Technologies MT2910 Family [ConnectX-7]"
GPU = "3D controller: NVIDIA Corporation GH100 [H100 SXM5 80GB] (rev a1)"
SWITCH = "PCI bridge: Broadcom / LSI PEX890xx PCIe Gen 5 Switch (rev b0)"
ROOT_PORT = "PCI bridge: Intel Corporation Device 352a (rev 04)"
ACS_ON = "\t\tACSCtl:\tSrcValid+ TransBlk- ReqRedir+ CmpltRedir+ UpstreamFwd+ EgressCtrl- DirectTrans-\n"


def lspci(bus, model, speed=32, width=16, acs=False):
    return (
        f"{bus:02x}:00.0 {model}\n\t\tLnkCap:\tPort #0, Speed 32GT/s, Width x16, ASPM not supported\n"
        f"\t\tLnkSta:\tSpeed {speed}GT/s{' (downgraded)' * (speed < 32)}, "
        f"Width x{width}{' (downgraded)' * (width < 16)}\n" + (ACS_ON if acs else ACS_ON.replace("+", "-"))
    )


def mlxlink(**changed):
    fields = {
        "state": ("State", "Active"),
        "speed": ("Speed", "IB-NDR"),
        "width": ("Width", "4x"),
        "fec": ("FEC", "Standard_RS-FEC - (544,514)"),
        "opcode": ("Status Opcode", "0"),
        "advice": ("Recommendation", "No issue was observed"),
        "minutes": ("Time Since Last Clear [Min]", "600.0"),
        "errors": ("Effective Physical Errors", "0"),
        "ratio": ("Effective Physical BER", "15E-255"),
        "raw": ("Raw Physical BER", "2E-8"),
        "downs": ("Link Down Counter", "1"),
        "light": ("Rx Power Current [dBm]", "2.1,2.5 [-6.9..5]"),
    }
    rows = (f"{name:35}: {changed.get(key, value)}\n" for key, (name, value) in fields.items())
    return "Operational Info\n----------------\n" + "".join(rows)


def counters(device="mlx5_0", **counts):
    return "".join(f"/sys/class/infiniband/{device}/ports/1/hw_counters/{name}:{n}\n" for name, n in counts.items())


def kernel(*lines):
    return "".join(f"[{100 + 10 * n:5}.000000] {line}\n" for n, line in enumerate(lines))


def mlx5(*lines):
    return kernel(*(f"mlx5_core 0000:3b:00.0{line}" for line in lines))


def xid(code, rest="pid=1, name=python3"):
    return kernel(f"NVRM: Xid (PCI:0000:1b:00): {code}, {rest}")


def opensm(*lines):
    return "".join(f"Aug 22 05:19:{n:02} 782107 [88D4700] 0x01 -> {line}\n" for n, line in enumerate(lines))


def on_host(host, text):
    return "".join(f"{host}: {line}\n" for line in text.splitlines())
