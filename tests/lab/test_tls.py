"""TLS with a private CA, and tokens, between real processes."""

import ssl

import httpx
import psutil
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from netmon.base.errors import CollectorError, InputError
from netmon.client import Client
from netmon.collector.server import Tls
from netmon.model.health import Health
from tests.lab.processes import run, run_json, wait_for
from tests.lab.site import Site
from tests.needs import NETMON

SECRETS = {"NETMON_NODE_SECRET": "node-secret-" * 3, "NETMON_READER_TOKEN": "reader-token-0123"}


@pytest.fixture
def pem(tmp_path):
    for name in ("", "other-"):
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        parts = {"ca": authority.cert_pem, "cert": issued.cert_chain_pems[0], "key": issued.private_key_pem}
        for part, blob in parts.items():
            blob.write_to_path(tmp_path / f"{name}{part}.pem")
    return lambda name: tmp_path / f"{name}.pem"


def test_a_node_reports_over_tls_with_its_own_token_and_no_secret_shows(tmp_path, pem, monkeypatch):
    tokens = run_json(NETMON, "token", "gpu[01-02]", env=SECRETS)
    trust = {"NETMON_CA_FILE": str(pem("ca"))}
    with Site(tmp_path) as site:
        collector = site.collector("--tls-cert", pem("cert"), "--tls-key", pem("key"), env=SECRETS)
        url, own = collector.url, trust | {"NETMON_AGENT_TOKEN": tokens["gpu01"]}
        agent, impostor = site.node("gpu01", url, env=own), site.node("gpu02", url, env=own)
        wait_for(lambda: "speaks for gpu01 only" in impostor.log.read_text(), "the refusal")

        def health(at=url):
            with Client(at, "reader") as client:
                return client.call("GET", "/health/fabric", Health, also_ok=(503,))

        with pytest.raises(CollectorError, match="NETMON_CA_FILE names a private CA"):
            health()
        monkeypatch.setenv("NETMON_CA_FILE", str(pem("other-ca")))
        with pytest.raises(CollectorError, match="CERTIFICATE_VERIFY_FAILED"):
            health()
        monkeypatch.setenv("NETMON_CA_FILE", str(pem("ca")))
        with pytest.raises(CollectorError, match="mismatch"):
            health(url.replace("127.0.0.1", "localhost"))
        with pytest.raises(CollectorError, match="cannot reach"):
            health(url.replace("https", "http"))
        monkeypatch.setenv("NETMON_READER_TOKEN", "mistyped-token-0123")
        with pytest.raises(CollectorError, match="401") as refusal:
            health()
        monkeypatch.setenv("NETMON_READER_TOKEN", SECRETS["NETMON_READER_TOKEN"])
        wait_for(lambda: health().status == "healthy", "gpu01's reports")
        assert health().coverage.nodes == 1

        shown = [str(refusal.value), *(" ".join(psutil.Process(p.pid).cmdline()) for p in (collector, agent))]
        reader = {"Authorization": f"Bearer {SECRETS['NETMON_READER_TOKEN']}"}
        with httpx.Client(verify=ssl.create_default_context(cafile=pem("ca")), headers=reader, trust_env=False) as http:
            for path in ("/metrics", "/openapi.json", "/api/v1/recording", "/api/v1/recording/reports"):
                shown.append(http.get(url + path).raise_for_status().text)
    written = [*tmp_path.glob("*.log"), *tmp_path.glob("*.out"), *(tmp_path / "data").iterdir()]
    everything = "".join(shown) + "".join(path.read_text("latin-1") for path in written)
    for secret in (*SECRETS.values(), tokens["gpu01"].partition(".")[2], "mistyped-token-0123"):
        assert secret not in everything


@pytest.mark.parametrize(
    ("cert", "key", "cause"),
    [("cert", "other-key", "another certificate's"), ("cert", None, "PEM"), ("cert", "none", "No such file")],
)
def test_a_bad_certificate_is_named(pem, cert, key, cause):
    with pytest.raises(InputError, match=rf"cert\.pem.*{cause}"):
        Tls(pem(cert), key and pem(key)).check()


def test_a_key_with_a_passphrase_is_named(pem):
    key = serialization.load_pem_private_key(pem("key").read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"hunter2")
    pem("key").write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked))
    with pytest.raises(InputError, match="has a passphrase"):
        Tls(pem("cert"), pem("key")).check()


@pytest.mark.parametrize(("option", "cause"), [("--tls-key", "needs --tls-cert"), ("--tls-cert", "a PEM certificate")])
def test_a_key_alone_stops_the_start_with_one_line(tmp_path, pem, option, cause):
    done = run(NETMON, "serve", "--port", 0, "--data-dir", tmp_path, option, pem("key"), seconds=40)
    [line] = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (2, True)


def test_a_password_in_the_url_is_refused_unshown():
    with pytest.raises(InputError, match="NETMON_TOKEN") as refusal:
        Client("https://me:hunter2@127.0.0.1", "reader")
    assert "hunter2" not in str(refusal.value)
