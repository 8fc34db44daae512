"""An HTTP server on loopback that answers reports as it is told to."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from netmon.model.report import Report


def accept(reports):
    return 200, {"accepted": len(reports)}


@contextlib.contextmanager
def collector(answer=accept):
    """`answer` gives a status and a body. The server lists its `attempts`, and the reports that it has `taken`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/api/v1/reports"
            reports = msgspec.json.decode(self.rfile.read(int(self.headers["Content-Length"])), type=list[Report])
            server.attempts.append(reports)
            status, body = server.answer(reports)
            server.taken += reports if status == 200 else []
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.attempts, server.taken = answer, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
