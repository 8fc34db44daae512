"""A real collector on loopback whose clock the test moves, and simulated clusters to feed it."""

import contextlib
import threading
import time

import httpx
import msgspec

from netmon.cli.demo_story import Story, thresholds_for
from netmon.client import Client
from netmon.collector import server
from netmon.collector.access import Access
from netmon.collector.app import create_app
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.storage.store import Store
from tests.lab.processes import wait_for


class Served(contextlib.ExitStack):
    def __init__(self, folder, environ=None, port=0, **settings):
        super().__init__()
        self.skipped_seconds = 0.0
        store = self.enter_context(contextlib.closing(Store(folder / "data")))
        settings = CollectorSettings(thresholds=thresholds_for(60), **settings)
        listener = self.enter_context(server.listen("127.0.0.1", port))
        self.url, self.port = server.url_of(listener), listener.getsockname()[1]
        web = server.make_server(
            create_app(Collector(settings, store, self.clock), Access(environ or {}), start_workers=False)
        )
        serving = threading.Thread(target=web.run, args=([listener],), daemon=True)
        serving.start()
        self.callback(serving.join)
        self.callback(setattr, web, "should_exit", True)
        wait_for(lambda: web.started, "the collector")
        self.http = self.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=30))

    def clock(self):
        return time.time() + self.skipped_seconds

    def post(self, route, document):
        reply = self.http.post(f"/api/v1/{route}", content=msgspec.json.encode(document))
        assert reply.is_success and not reply.json().get("refused"), reply.text

    def report(self, node, second, **fields):
        """`second` is the time by the node's own steady clock."""
        head = {"schema": 1, "node": node, "boot_id": "b", "time": self.clock(), "monotonic_seconds": second}
        self.post("reports", {**head, **fields})

    def story(self, fault="route_imbalance"):
        """The demo's own, without its pauses."""
        clients = [self.enter_context(Client(self.url, role)) for role in ("agent", "sweeper", "operator")]
        return Story(fault, 0.12, *clients)


def port(device="mlx5_0", second=0, wait_ratio=0.0, **fields):
    """A 400G port that has sent at a tenth of its rate for so many seconds."""
    words, ticks = int(second * 1.25e9), int(second * wait_ratio * 6.25e9)
    counters = {"port_xmit_data": words, "port_rcv_data": words, "port_xmit_wait_64": ticks, "symbol_error": 0}
    usual = {"device": device, "port": 1, "link_layer": "InfiniBand", "state": "ACTIVE", "rate_gbps": 400}
    return {**usual, "counters": counters, **fields}


def roce_node(second):
    """What the simulated cluster lacks: RoCE, plain Ethernet, a throttled GPU, and a source's state."""
    signals = ("rp_cnp_handled", "np_ecn_marked_roce_packets", "rx_pause_duration_us", "tx_pause_duration_us")
    roce = port(second=second, link_layer="Ethernet")
    roce["counters"] |= dict.fromkeys(signals, second) | {"local_ack_timeout_err": 0}
    counters = {f"{way}_{what}": second for way in ("tx", "rx") for what in ("bytes", "errors", "drops")}
    return {
        "ports": [roce],
        "interfaces": [{"name": "eth0", "up": True, "counters": counters}],
        "gpus": [{"index": 0, "clock_event_reasons": ["power_cap"]}],
        "sources": [{"name": "rdma", "state": "ok"}],
    }
