"""A real collector on loopback whose clock stands still until the test moves it."""

import contextlib
import threading

import httpx

from netmon.collector import server
from netmon.collector.access import Access
from netmon.collector.app import create_app
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.storage.store import Store
from tests.agent.fake_sysfs import eventually
from tests.fleet import START


class Stepped(contextlib.ExitStack):
    def __init__(self, folder, environ=None, now=START, **settings):
        super().__init__()
        self.now = now
        with contextlib.ExitStack() as stack:
            store = stack.enter_context(contextlib.closing(Store(folder)))
            self.collector = Collector(CollectorSettings(**settings), store, lambda: self.now)
            self.push(stack.pop_all())
        app = create_app(self.collector, Access(environ or {}), start_workers=False)

        @app.post("/tick", include_in_schema=False)
        async def tick():  # on the collector's own thread
            await self.collector.tick()
            await self.collector.settle()
            await self.collector.saver.save()

        listener = self.enter_context(server.listen("127.0.0.1", 0))
        self.url, web = server.url_of(listener), server.make_server(app)
        serving = threading.Thread(target=web.run, args=([listener],), daemon=True)
        serving.start()
        self.callback(serving.join)
        self.callback(setattr, web, "should_exit", True)
        eventually(lambda: web.started, seconds=60)
        self._http = self.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False))

    def request(self, method, path, token=None, **options):
        if token:
            options["headers"] = {"Authorization": f"Bearer {token}"}
        return self._http.request(method, path, **options)

    def get(self, path):
        return self.request("GET", path)

    def post(self, document, path="/api/v1/reports", **options):
        return self.request("POST", path, json=document, **options)

    def run(self, nodes, seconds):
        """The nodes report every 5 s. Returns the health document at the end."""
        for _ in range(seconds // 5):
            self.now += 5
            if nodes:
                self.post([node.report(self.now) for node in nodes]).raise_for_status()
            self.request("POST", "/tick").raise_for_status()
        return self.get("/health/fabric").json()
