"""A collector without its HTTP, on a clock that the test moves."""

import asyncio
import contextlib

import msgspec

from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.collector.why import why
from netmon.model.probe import ReportReply
from netmon.model.report import Report
from netmon.storage.store import Store
from tests.fleet import START, Node, gpu


def job_nodes(count=4, job="4100", first=1, **gpu_fields):
    nodes = [Node(f"gpu{number:02}", ports=2) for number in range(first, first + count)]
    for node in nodes:
        node.extra = {"jobs": [job], "gpus": [gpu(index, **gpu_fields) for index in range(2)]}
        node.set_load(send=0.86)
    return nodes


def send(nodes, share):
    for node in nodes:
        node.set_load(send=share)


class Site:
    def __init__(self, folder):
        self.folder, self.now, self.asked = folder, START, []
        self._loop = asyncio.new_event_loop()
        self._start()

    def _start(self):
        self.store = Store(self.folder)
        self.collector = Collector(CollectorSettings(), self.store, lambda: self.now)
        self.engine = self.collector.engine

    def _stop(self):
        with contextlib.closing(self.store):
            self.do(self.collector.stop())

    def restart(self, after_seconds=5):
        self._stop()
        self.now += after_seconds
        self._start()

    def close(self):
        with contextlib.closing(self._loop):
            self._stop()

    def do(self, work):
        return self._loop.run_until_complete(work)

    def take(self, reports):
        for report in reports:
            report = report if isinstance(report, Report) else msgspec.convert(report, Report)
            self.collector.queue_report(report, msgspec.json.encode(report))
            if self.collector.reply_to([report.node], ReportReply()).wants_roll_call:
                self.asked.append(report.node)
        self.do(self.collector.settle())
        self.do(self.collector.job_judge.bring_up_to_date(60))

    def run(self, nodes, seconds, each=lambda: None):
        for _ in range(seconds // 5):
            self.now += 5
            each()
            self.take([node.report(self.now) for node in nodes])

    def why(self, job="4100", nodes=(), since=None, until=None):
        return self.do(why(self.collector, None if nodes else job, nodes, since, until))

    def answer(self, *arguments, **options):
        result = self.why(*arguments, **options)
        return result.verdict, result.cause

    def hangs(self):
        self.do(self.collector.settle())
        return [(f.severity, f.jobs) for f in self.engine.findings if f.kind == "job_hung"]

    def end(self, nodes):
        """The agents see the end one after another, as real ones do."""
        for node in nodes:
            node.extra |= {"jobs": [], "ranks": []}
        self.now += 5
        for node in nodes:
            self.take([node.report(self.now)])
        self.run(nodes, 5)
