"""A real Prometheus on loopback, with the shipped configuration and rules, that scrapes one collector.

It can send its alerts to a real Alertmanager, which pages a webhook in this process.
"""

import contextlib
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import yaml

from tests.lab.processes import run, wait_for
from tests.needs import ROOT, need_programs

CONFIG = ROOT / "dashboards" / "prometheus" / "prometheus.yml"
ROUTING = ROOT / "dashboards" / "alertmanager" / "alertmanager.yml"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies[self.path].append(body)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


def _hurry(route):
    route |= {"group_wait": "0s", "group_interval": "1s"}
    for inner in route.get("routes", ()):
        _hurry(inner)


class Alertmanager(contextlib.ExitStack):
    """The shipped configuration without its waits. It sends each page as JSON, and as the template words it."""

    def __init__(self, processes):
        super().__init__()
        need_programs("prometheus-alertmanager")
        webhook = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Webhook))
        self.pages, self.messages = [], []
        webhook.bodies, url = {"/": self.pages, "/slack": self.messages}, f"http://127.0.0.1:{webhook.server_port}/"
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        self.callback(webhook.shutdown)
        config = yaml.safe_load(ROUTING.read_text())
        _hurry(config["route"])
        config["templates"] = [str(ROUTING.with_name(name)) for name in config["templates"]]
        slack = {part: f'{{{{ template "netmon.{part}" . }}}}' for part in ("title", "text")}
        slack |= {"api_url": f"{url}slack", "send_resolved": True}
        config["receivers"][0] |= {"webhook_configs": [{"url": url}], "slack_configs": [slack]}
        path, self.address = processes.folder / "alertmanager.yml", free_address()
        path.write_text(yaml.safe_dump(config))
        options = [f"--storage.path={processes.folder / 'alerts'}", f"--web.listen-address={self.address}"]
        command = ["prometheus-alertmanager", f"--config.file={path}", "--cluster.listen-address=", *options]
        self.process = processes.start("alertmanager", command)
        self.callback(processes.stop, self.process)

    def sent(self, status):
        """Returns the alerts that the webhook was told are `firing`, or `resolved`, in order."""
        return [alert for page in self.pages for alert in page["alerts"] if alert["status"] == status]


def serve_series(processes, *options, scrape_configs=(), series=None):
    """Starts a Prometheus that scrapes each second, or that holds `series` in OpenMetrics lines. Sets `url`."""
    need_programs("prometheus", "promtool")
    address = free_address()
    folder = processes.folder / f"prometheus-{address.rpartition(':')[2]}"
    (folder / "tsdb").mkdir(parents=True)
    if series:
        with (folder / "series.om").open("w") as file:
            file.writelines(series)
        done = run(
            "promtool", "tsdb", "create-blocks-from", "openmetrics", folder / "series.om", folder / "tsdb", seconds=1800
        )
        assert done.returncode == 0, done.stderr
        (folder / "series.om").unlink()
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": list(scrape_configs)}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = ["prometheus", f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'tsdb'}"]
    command += [f"--web.listen-address={address}", "--storage.tsdb.retention.time=100y", *options]
    process = processes.start("prometheus", command)
    wait_for(lambda: process.poll() is not None or "ready to receive" in process.log.read_text(), "Prometheus")
    assert process.poll() is None, process.log.read_text()
    process.url = f"http://{address}"
    return process


class Prometheus:
    def __init__(self, processes, collector_url, scrape_seconds=1, alertmanager=None):
        need_programs("prometheus")
        self.instance = collector_url.removeprefix("http://")
        config = yaml.safe_load(CONFIG.read_text())
        config["global"] = dict.fromkeys(("scrape_interval", "evaluation_interval"), f"{scrape_seconds}s")
        config["rule_files"] = [str(CONFIG.parent / name) for name in config["rule_files"]]
        config["scrape_configs"] = [{**config["scrape_configs"][0], "static_configs": [{"targets": [self.instance]}]}]
        targets = [alertmanager.address] if alertmanager else []
        config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": targets}]
        path, self.address = processes.folder / "prometheus.yml", free_address()
        path.write_text(yaml.safe_dump(config))
        options = [f"--storage.tsdb.path={processes.folder / 'tsdb'}", f"--web.listen-address={self.address}"]
        options.append("--rules.alert.resend-delay=1s")  # The first try may come before Alertmanager is up.
        self._process = processes.start("prometheus", ["prometheus", f"--config.file={path}", *options])

    def get(self, route, **params):
        # Plain HTTP: loading the certificates for each call would take longer than the query.
        reply = httpx.get(
            f"http://{self.address}/api/v1/{route}", params=params, trust_env=False, timeout=30, verify=False
        )
        assert reply.status_code == 200, f"{params}: {reply.text}"
        return reply.json()["data"]

    def query(self, expression, at=None):
        """Each series as its labels and its value."""
        result = self.get("query", query=expression, time=at or time.time())["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def wait_for_scrape(self):
        """Returns the present time, once a scrape that began after the call has been stored."""
        called = time.time()

        def scraped():
            assert self._process.poll() is None, self._process.log.read_text()
            try:
                return self.query(f"timestamp(up) > {called} and up == 1")
            except (httpx.TransportError, AssertionError):  # it is still starting
                return False

        wait_for(scraped, "a scrape")
        return time.time()
