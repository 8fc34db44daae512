"""Says what a job's NVLink domains mean for its verdict. In one domain, it need not use the network at all."""

from __future__ import annotations

from msgspec.structs import replace

from netmon.model.job import JobDocument, JobRecord
from netmon.model.racks import racks_of, racks_text

# Start-up messages, logs and heartbeats stay below these. Collectives that use the network do not.
_LITTLE_BYTES_PER_S, _LITTLE_WAIT_RATIO = 100e6, 0.01
_RATE_UNSEEN = "Its nodes share an NVLink domain, and the rate of its traffic over NVLink is not judged."
_PROBE_NVLINK = "It hardly uses the network, so first test its NVLink domain with netmon qualify --nvlink."
_ONE_RACK = "Traffic inside an NVLink domain avoids the network: netmon racks gives Slurm a block for each."


def stays_on_nvlink(record: JobRecord) -> bool:
    """True if one domain holds all the job's nodes, and it has never put a load on the network."""
    return (
        len(record.nodes) > 1
        and list(record.nvlink_domains.values()) == [record.nodes]
        and record.sent_seconds + record.shared_seconds > 0
        and bool(record.segments)
        and all(
            own.bytes_per_s < _LITTLE_BYTES_PER_S and own.waiting_seconds <= _LITTLE_WAIT_RATIO * own.seconds
            for own in record.segments
        )
    )


def with_racks(record: JobRecord, result: JobDocument) -> JobDocument:
    racks = racks_of({name: domain for domain, names in record.nvlink_domains.items() for name in names})
    sizes = [len(rack.nodes) for rack in racks]
    if max(sizes, default=0) < 2:
        return replace(result, racks=racks)
    result = replace(result, racks=racks, blind_spots=list(result.blind_spots))
    is_network = result.cause == "network"
    if stays_on_nvlink(record):
        result.blind_spots.append(_RATE_UNSEEN)
        if is_network:
            result.next_step = f"{_PROBE_NVLINK} {result.next_step}".strip()
    elif len(racks) > 1:
        if is_network or (result.verdict == "healthy" and max(sizes) > min(sizes)):
            result.summary += f". It spans {racks_text(racks)}, and between them it goes at the network's pace"
        if is_network:
            result.next_step = f"{result.next_step} {_ONE_RACK}".strip()
    return result
