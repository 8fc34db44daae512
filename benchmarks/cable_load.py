"""Measures what the cables' readings cost the engine: python -m benchmarks.cable_load [ENDS]"""

from __future__ import annotations

import random
import sys
import time

import msgspec
import psutil

from netmon.engine.engine import Engine
from netmon.importers.sweeps import cable_reports
from netmon.model.report import MAX_REPORT_CABLES, CableReading, Report
from netmon.model.thresholds import Thresholds

START = 1_766_630_000.0


def _reading(number: int, draw: random.Random) -> CableReading:
    lanes = [round(draw.uniform(0, 3), 3) for _ in range(4)]
    reading = CableReading(guid=f"0x{number // 64 + 1:016x}", port=number % 64 + 1, source="ufm", is_up=True)
    reading.vendor, reading.part_number, reading.serial_number = "NVIDIA", "MMA4Z00-NS", f"MT{number:010}"
    reading.rate_gbps, reading.speed, reading.fec, reading.counted_seconds = 400.0, "NDR", "RS_FEC_544_514", 1e6
    reading.raw_bit_error_ratio, reading.symbol_bit_error_ratio = 10 ** draw.uniform(-11, -7), 0.0
    reading.symbol_errors, reading.module_temperature_celsius = 0, 75.0 if number % 50_000 == 0 else 60.0
    reading.receive_lanes_dbm = reading.transmit_lanes_dbm = lanes
    reading.receive_power_dbm = reading.transmit_power_dbm = min(lanes)
    return reading


def main() -> None:
    count, draw = int(sys.argv[1]) if len(sys.argv) > 1 else 655_360, random.Random(0)
    engine, before_bytes = Engine(Thresholds(), START), psutil.Process().memory_info().rss
    for now in (START, START + 300):
        seconds = 0.0
        for start in range(0, count, MAX_REPORT_CABLES):
            readings = [_reading(number, draw) for number in range(start, min(start + MAX_REPORT_CABLES, count))]
            body = msgspec.json.encode(cable_reports("ufm", "boot", now + start / 1e7, readings)[0])
            began = time.process_time()
            engine.ingest(msgspec.json.decode(body, type=Report), now)
            while engine.step(now):
                pass
            seconds += time.process_time() - began
        began = time.process_time()
        engine.conclude(now)
        judging_seconds = time.process_time() - began
        megabytes = (psutil.Process().memory_info().rss - before_bytes) / 1e6
        print(f"{count} ends: {seconds:.1f} CPU s to take, {judging_seconds:.2f} to judge, {megabytes:.0f} MB", end="")
        print(f", {len(engine.findings)} findings")


if __name__ == "__main__":
    main()
