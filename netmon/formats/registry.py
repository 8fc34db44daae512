"""Lists the topology formats and log formats. To add one, write its file and add a line here (docs/development.md).

The entries are names and not imports, so that reading a topology does not load the log readers.
"""

# Each names a TopologyFormat. The first one that recognises a text parses it.
TOPOLOGY_FORMATS = [
    "netmon.formats.ibnetdiscover:RECORDS_FORMAT",
    "netmon.formats.ibnetdiscover:PORTS_FORMAT",
    "netmon.formats.iblinkinfo:FORMAT",
    "netmon.formats.slurm_topology:FORMAT",
    "netmon.formats.ibdiagnet.cabling:FORMAT",
    "netmon.formats.ibdiagnet.listings:LST_FORMAT",
    "netmon.formats.ibdiagnet.listings:NET_DUMP_FORMAT",
    "netmon.formats.ibdiagnet.listings:NET_DUMP_EXT_FORMAT",
]

# Each names a subclass of LogFormat. All of them read every log, in this order, because one log may mix tools.
LOG_FORMATS = [
    "netmon.formats.logs.libraries:Reader",
    "netmon.formats.logs.nccl_tests:Reader",
    "netmon.formats.logs.deepep:Reader",
    "netmon.formats.logs.ep_bench:Reader",
    "netmon.formats.logs.training:Reader",
    "netmon.formats.logs.counters:Reader",
    "netmon.formats.logs.tools.reader:Reader",
    "netmon.formats.logs.errors:Reader",
]
