"""A real Prometheus on loopback, with the shipped configuration and rules, that scrapes one collector."""

import socket
import time

import httpx
import yaml

from tests.lab.processes import wait_for
from tests.needs import ROOT, need_programs

CONFIG = ROOT / "dashboards" / "prometheus" / "prometheus.yml"


class Prometheus:
    def __init__(self, processes, collector_url, scrape_seconds=1):
        need_programs("prometheus")
        self.instance = collector_url.removeprefix("http://")
        config = yaml.safe_load(CONFIG.read_text())
        config["global"] = dict.fromkeys(("scrape_interval", "evaluation_interval"), f"{scrape_seconds}s")
        config["rule_files"] = [str(CONFIG.parent / name) for name in config["rule_files"]]
        config["scrape_configs"] = [{**config["scrape_configs"][0], "static_configs": [{"targets": [self.instance]}]}]
        path = processes.folder / "prometheus.yml"
        path.write_text(yaml.safe_dump(config))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        options = [f"--storage.tsdb.path={processes.folder / 'tsdb'}", f"--web.listen-address={self.address}"]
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
