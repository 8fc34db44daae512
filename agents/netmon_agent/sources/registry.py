"""Lists the agent's sources. To add one, write its file and add a line here (docs/development.md)."""

# Each names a subclass of Source. A report lists the sources in this order.
SOURCES = [
    "netmon_agent.sources.rdma:RdmaSource",
    "netmon_agent.sources.ethernet:EthernetSource",
    "netmon_agent.sources.nvml:NvmlSource",
    "netmon_agent.sources.ranks:RankSource",
]
