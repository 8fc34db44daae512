"""A real etcd, kube-apiserver and kube-controller-manager on loopback. There is no kubelet, so no container starts."""

import base64
import contextlib
import json
import re
import secrets
import signal
import socket
import ssl

import httpx
import trustme

from tests.lab.processes import Processes, run, wait_for
from tests.needs import BIN

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "unshare")
_CONTROLLERS = "daemonset,deployment,replicaset,job,serviceaccount"
# Only this process sees the token, at the path where a pod has it.
_AS_A_POD = 'mount -t tmpfs none /run && mkdir -p /run/secrets/kubernetes.io && cp -r "$0" /run/secrets/kubernetes.io/'


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class ControlPlane(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.processes = folder, self.enter_context(Processes(folder))
        homes = {f"HELM_{kind}_HOME": str(folder / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
        self.env = {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache"), **homes}

    def start(self):
        folder, token, authority = self.folder, secrets.token_hex(16), trustme.CA()
        self.port, *etcd_ports = free_ports(3)
        url, etcd, peer = f"https://127.0.0.1:{self.port}", *(f"http://127.0.0.1:{port}" for port in etcd_ports)
        authority.cert_pem.write_to_path(folder / "ca.crt")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key := folder / "server.pem")
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        config = {
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": url, "certificate-authority": str(folder / "ca.crt")}}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        (folder / "kubeconfig").chmod(0o600)
        self._start(
            f"etcd --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} "
            f"--listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        )
        self.server = self._start(
            f"kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
            f"--secure-port={self.port} --tls-cert-file={key.name} --tls-private-key-file={key.name} "
            f"--service-account-key-file={key.name} --service-account-signing-key-file={key.name} "
            f"--service-account-issuer={url} --token-auth-file=tokens.csv --authorization-mode=RBAC "
            "--endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --allow-privileged"
        )
        trust, headers = ssl.create_default_context(cafile=folder / "ca.crt"), {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(base_url=url, verify=trust, headers=headers, trust_env=False, timeout=60)
        self.enter_context(self.http)
        wait_for(self._is_ready, "the API server", pause_seconds=0.2)
        self._start(
            "kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false "
            f"--controllers={_CONTROLLERS}"
        )

    def _start(self, line):
        process = self.processes.start(line.split()[0], line.split(), cwd=self.folder)
        self.callback(self.processes.stop, process, signal.SIGKILL)
        return process

    def _is_ready(self):
        assert self.server.poll() is None, self.server.log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success

    def output(self, *command):
        done = run(*command, env=self.env, seconds=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def create(self, path, name, labels=None, **fields):
        reply = self.http.post(path, json={"metadata": {"name": name, "labels": labels}, **fields})
        assert reply.is_success, reply.text
        return reply.json()

    def patch(self, path, change, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self.http.patch(path, json=change, headers={"Content-Type": "application/merge-patch+json", **headers})

    def pods(self, namespace, selector, count):
        """Waits until the controllers have made exactly so many."""

        def listed():
            pods = self.get(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)["items"]
            return len(pods) == count and pods

        return wait_for(listed, f"{count} pods with {selector}", pause_seconds=0.2)

    def token_of(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.create(path, account, spec={})["status"]["token"]

    def variables_of(self, pod, node=None):
        def value(variable):
            if "value" in variable:
                return variable["value"]
            if key := variable["valueFrom"].get("secretKeyRef"):
                secret = self.get(f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets/{key['name']}")
                return base64.b64decode(secret["data"][key["key"]]).decode()
            return {"spec.nodeName": node}[variable["valueFrom"]["fieldRef"]["fieldPath"]]

        variables = {variable["name"]: value(variable) for variable in pod["spec"]["containers"][0]["env"]}
        found = re.fullmatch(
            r"http://([\w-]+)\.([\w-]+)\.svc:(\d+)|http://localhost:(\d+)", variables["NETMON_COLLECTOR"]
        )
        if found[1]:
            [port] = self.get(f"/api/v1/namespaces/{found[2]}/services/{found[1]}")["spec"]["ports"]
            assert port["port"] == int(found[3])
        return variables | {"NETMON_COLLECTOR": f"http://127.0.0.1:{found[3] or found[4]}"}

    def command_of(self, pod, node=None, sysfs_root=None):
        """Returns a pod's command and variables for a process of this machine, with its volumes in folders."""
        spec, namespace = pod["spec"], f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        [container], variables = spec["containers"], self.variables_of(pod, node)
        program, *words = (
            re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], w) for w in container["command"] + container["args"]
        )
        command, volumes = [BIN / program], {volume["name"]: volume for volume in spec.get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            volume, folder = volumes[mount["name"]], self.folder / container["name"] / mount["name"]
            folder.mkdir(parents=True, exist_ok=True)
            if "configMap" in volume:
                for name, text in self.get(f"{namespace}/configmaps/{volume['configMap']['name']}")["data"].items():
                    (folder / name).write_text(text)
            elif "persistentVolumeClaim" in volume:
                self.get(f"{namespace}/persistentvolumeclaims/{volume['persistentVolumeClaim']['claimName']}")
            elif "hostPath" in volume:
                folder = {"/sys": sysfs_root}[volume["hostPath"]["path"]]
            elif "projected" in volume:
                (folder := folder / "serviceaccount").mkdir()
                (folder / "token").write_text(self.token_of(pod["metadata"]["namespace"], spec["serviceAccountName"]))
                (folder / "ca.crt").write_bytes((self.folder / "ca.crt").read_bytes())
                command = ["unshare", "--mount", "sh", "-c", f'{_AS_A_POD} && exec "$@"', folder, *command]
            if "emptyDir" not in volume:
                words = [word.replace(f"={mount['mountPath']}", f"={folder}") for word in words]
        server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self.port), "KUBECONFIG": ""}
        return [*command, *words], variables | server
