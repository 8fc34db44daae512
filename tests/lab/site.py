"""A collector and agents as real processes, with made-up adapters and short waits."""

import sys

import httpx

from tests.agent.fake_sysfs import add_device
from tests.lab.processes import Processes, wait_for

# Run as the commands are, but with a wall clock that is off by what a file says.
_WITH_CLOCK = """
import pathlib, runpy, sys, time
real, offset = time.time, pathlib.Path(sys.argv[1])
time.time = lambda: real() + float(offset.read_text())
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Site(Processes):
    def __enter__(self):
        self.http = httpx.Client(trust_env=False, timeout=60, verify=False, headers={"Connection": "close"})
        self.url, self.port = None, 0
        return self

    def __exit__(self, *details):
        super().__exit__(*details)
        self.http.close()

    def serve(self, stale_seconds=3, **options):
        """A second collector takes the first one's port and data."""
        config = self.folder / "collector.toml"
        config.write_text(f"[thresholds]\nstale_seconds = {stale_seconds}\nstate_seconds = 0.4\nclear_seconds = 0.6\n")
        collector = self.collector("--config", config, port=self.port, **options)
        self.url, self.port = collector.url, int(collector.url.rpartition(":")[2])
        return collector

    def sysfs(self, name):
        root = self.folder / name
        if not root.exists():
            for device in ("mlx5_0", "mlx5_1"):
                add_device(root, device, {"gids/0": f"fe80:0000:0000:0000:0002:c903:{name[-2:]}00:100{device[-1]}"})
        return root

    def node(self, name, url=None, **options):
        return self.agent(name, url or self.url, "--interval", "0.2", "--sysfs-root", self.sysfs(name), **options)

    def clock(self, name, off_seconds):
        """Returns the prefix of a command that runs with it."""
        draft = self.folder / "draft.clock"
        draft.write_text(str(off_seconds))
        return [sys.executable, "-c", _WITH_CLOCK, draft.replace(self.folder / f"{name}.clock")]

    def ask(self, path, method="GET", **options):
        return self.http.request(method, self.url + path, **options)

    def get(self, path):
        return self.ask(path).json()

    def post(self, route, document):
        return self.ask(f"/api/v1/{route}", "POST", json=document).raise_for_status().json()

    def metric(self, series):
        lines = self.ask("/metrics").text.splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(series)), None)

    def accepted(self):
        return self.metric('netmon_reports_total{outcome="accepted"}')

    def wait_for_reports(self, count):
        target = self.accepted() + count
        wait_for(lambda: self.accepted() >= target, f"{count} more reports")

    def wait_until(self, status, *kinds, nodes=None):
        """Returns the health document once it has this status and findings of just these kinds, `info` aside."""

        def reached():
            health = self.get("/health/fabric")
            found = sorted(finding["kind"] for finding in serious(health["findings"]))
            is_whole = nodes in (None, health["coverage"]["nodes"])
            return (health["status"], found) == (status, sorted(kinds)) and is_whole and health

        return wait_for(reached, f"{status} with {kinds}")

    def episodes(self, kind):
        return [episode for episode in self.get("/api/v1/history?limit=10000") if episode["finding"]["kind"] == kind]

    def readings(self, node):
        """The sequence numbers of the node's reports that the collector has taken."""
        reports = [entry["report"] for entry in self.get("/api/v1/recording/reports")]
        return [report["sequence"] for report in reports if report["node"] == node]


def serious(findings):
    return [finding for finding in findings if finding["severity"] != "info"]
