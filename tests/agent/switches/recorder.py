"""A web server that keeps what a sweep pushes, and can play UFM's endpoint too."""

import gzip
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.report import Report
from netmon.topology.graph import End
from netmon.topology.routes import Routes


class Recorder:
    def __init__(self):
        self.url = ""
        self.pages = {}
        self.refuse = False
        self.forget()

    def forget(self):
        self.bodies = {"topology": [], "routes": [], "reports": []}

    @property
    def topology(self):
        return parse_topology(gzip.decompress(self.bodies["topology"][-1]).decode())

    @property
    def routes(self):
        routes = Routes()
        for body in self.bodies["routes"]:
            routes.update(parse_routes(gzip.decompress(body).decode()))
        return routes

    @property
    def reports(self):
        return [msgspec.json.decode(body, type=Report) for body in self.bodies["reports"]]

    @property
    def ports(self):
        """The latest reading of each."""
        return {End(port.guid, port.port): port for report in self.reports for port in report.switch_ports}

    @property
    def adapters(self):
        return {port.guid: port for report in self.reports for port in report.adapter_ports}

    def answer(self, method, path, body):
        if self.refuse:
            return 500, b'{"detail": "away"}'
        if path == "/health/fabric":
            return 503, msgspec.json.encode({"coverage": {k: bool(self.bodies[k]) for k in ("topology", "routes")}})
        if method == "GET":
            return (200, self.pages[path].encode()) if path in self.pages else (404, b"")
        assert (method == "POST") == (path == "/api/v1/reports")
        self.bodies[path.removeprefix("/api/v1/")].append(body)
        return 200, b"{}"


@contextmanager
def recording():
    recorder = Recorder()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = recorder.answer(self.command, self.path, body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_PUT = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        recorder.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield recorder
        finally:
            server.shutdown()
