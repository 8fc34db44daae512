"""The running jobs, worst first, and one job's traffic and nodes."""

from __future__ import annotations

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.generator import looks, shared
from dashboards.generator.board import board, label_variable
from dashboards.generator.panels import Column, Figure, graph, listing, number
from dashboards.generator.queries import by_node, rate

_CHOSEN = 'job_id="$job_id"'
_LISTED_NODES = 32


def _own(metric: str) -> str:
    return f"netmon_job_{metric}{{{_CHOSEN}}}"


def _of_each_job(expression: str) -> str:
    """A table joins its columns by their labels, so all must have the same."""
    return f"max by (job_id, cause) (({expression}) * on (job_id) group_left (cause) netmon_job_info)"


def _of_its_nodes(expression: str) -> str:
    return f"{expression} and on (node) netmon_node_job_info{{{_CHOSEN}}}"


def build() -> Dashboard:
    verdicts = looks.coded("netmon_job_info", "verdict", looks.JOB_VERDICT)
    sending = rate("PORT_transmit_bytes_total")
    stall = _of_its_nodes(by_node("max", "PORT_max_stall_ratio", "PORT_stall_ratio"))
    sent = _of_its_nodes(by_node("sum", sending, sending))
    # Where no wait is known, as on RoCE, the nodes are still listed.
    listed = f"and on (node) topk({_LISTED_NODES}, ({stall}) or 0 * ({sent}))"
    return board(
        "jobs",
        "Jobs",
        "Which running jobs are slow or hung. netmon why JOB tells the whole story.",
        [label_variable("job_id", "Job", 'netmon_job_nodes{instance="$collector"}')],
        [
            listing(
                "Running jobs",
                "The jobs that span nodes or are traced, worst first, with what netmon why says of each now.",
                {"job_id": Column("Job", opens=("jobs", "Job")), "cause": Column("Cause", 150)},
                [
                    Figure("Verdict", f"max by (job_id, cause) ({verdicts})", looks.JOB_VERDICT),
                    Figure("Nodes", _of_each_job("netmon_job_nodes"), looks.COUNT),
                    Figure("Stall", _of_each_job("netmon_job_stall_ratio"), looks.STALL),
                    Figure("Still for", _of_each_job("netmon_job_still_seconds"), looks.DURATION),
                ],
                "No running job is known that spans nodes or is traced.",
                (24, 8),
            ),
            number(
                "Verdict",
                "What netmon why says of the chosen job now, which is unknown once it has ended.",
                f"max({looks.coded('netmon_job_info', 'verdict', looks.JOB_VERDICT, f'{_CHOSEN}, ')})",
                looks.JOB_VERDICT,
                6,
                loud=True,
            ),
            number("Nodes", "How many nodes run the job.", _own("nodes"), looks.COUNT, 6),
            number(
                "Running for",
                "The time since an agent first reported the job.",
                f"time() - {_own('start_timestamp_seconds')}",
                looks.DURATION,
                6,
            ),
            number(
                "Still for",
                "For how long the job has made no call and shown no sign of work.",
                _own("still_seconds"),
                looks.DURATION,
                6,
            ),
            shared.findings(
                "Findings that touch it",
                "None is known. The job's verdict says whether netmon can tell.",
                among=_own("finding_info"),
            ),
            graph(
                "Sending",
                "What the job sends, where a fall together with a rise in stall points to the network.",
                {"for each {{per}}": _own("transmit_bytes_per_second")},
                looks.BYTES_PER_S,
            ),
            graph(
                "Stall",
                "The share of their sending time that the job's ports wait for the fabric.",
                {"stall": _own("stall_ratio")},
                looks.STALL,
            ),
            listing(
                "Its nodes",
                f"The job's {_LISTED_NODES} nodes that wait most, with all the traffic of their RDMA ports.",
                {"node": Column("Node", opens=("node", "Node"))},
                [
                    Figure("Worst stall", f"({stall}) {listed}", looks.STALL),
                    Figure("Sends", f"({sent}) {listed}", looks.BYTES_PER_S),
                ],
                "No node with RDMA ports is known to run this job now.",
                (24, 9),
            ),
        ],
        "job/${job_id:percentencode}",
    )
