"""The official client and the collector's thread, against a scripted server that fails in each way."""

import asyncio
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from netmon.collector.kubernetes import cluster as cluster_module
from netmon.collector.kubernetes.api import Api
from netmon.collector.settings import KubernetesSettings
from tests.fleet import Fleet


def pod(job, version):
    metadata = {"namespace": "ml", "uid": job, "resourceVersion": version, "labels": {"job-name": job}}
    return {"metadata": metadata, "spec": {"nodeName": "gpu01", "resourceClaims": [{}]}}


def lines(*documents):
    return "".join(f"{json.dumps(document)}\n" for document in documents)


def listing(version, *pods):
    return 200, lines({"metadata": {"resourceVersion": version}, "items": pods})


def events(**objects):
    return 200, lines(*({"type": kind, "object": own} for kind, own in objects.items()))


# Each row has an answer, and after it the jobs, a part of the warning, and the version from which the client goes on.
SCRIPT = [
    ((403, lines({"message": "pods is forbidden"})), [], "pods is forbidden", None),
    (listing("5", pod("a", "4")), ["ml/a"], None, "5"),
    (events(ADDED=pod("b", "6"), BOOKMARK={"metadata": {"resourceVersion": "9"}}), ["ml/a", "ml/b"], None, "9"),
    ((502, "<h1>Bad Gateway</h1>"), ["ml/a", "ml/b"], "502 Bad Gateway", "9"),
    ((200, '{"type": "DELE'), ["ml/a", "ml/b"], "cannot watch pods", "9"),
    (None, ["ml/a", "ml/b"], "cannot watch pods", "9"),
    (events(DELETED=pod("a", "10")), ["ml/b"], None, "10"),
    (events(ERROR={"code": 410, "message": "too old resource version"}), ["ml/b"], None, None),
    (listing("20", pod("c", "19")), ["ml/c"], None, "20"),
]


@pytest.mark.lab
def test_jobs_outlast_a_failing_server_and_catch_up(tmp_path, monkeypatch):
    asked, answers = queue.Queue(), queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.put(dict(parse_qsl(urlsplit(self.path).query)).get("resourceVersion"))
            if answer := answers.get(timeout=60):
                self.send_response(answer[0])
                self.end_headers()
                self.wfile.write(answer[1].encode())

    async def play():
        cluster = cluster_module.Cluster(Api(), Fleet().engine, KubernetesSettings(), lambda: 100.0)
        cluster.start()
        try:
            await asyncio.to_thread(asked.get, timeout=60)
            for answer, jobs, warning, version in SCRIPT:
                answers.put(answer)
                assert await asyncio.to_thread(asked.get, timeout=60) == version
                assert cluster.jobs.on("gpu01", 100.0) == jobs
                assert [warning in own for own in cluster.warnings] == ([True] if warning else [])
        finally:
            cluster.stop()
            answers.put(None)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        config = {
            "current-context": "a",
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(cluster_module, "_ROUND_SECONDS", 0.001)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            asyncio.run(play())
        finally:
            server.shutdown()
