"""The calls to the API server, through the official client. Each blocks, and raises ApiError if it fails.

Answers are decoded into the few fields that netmon reads, which is far quicker than the client's own models.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct, field

from netmon.base.errors import InputError, NetmonError

try:
    import urllib3
    from kubernetes import client, config
except ImportError:
    raise InputError(
        "--kubernetes needs the package kubernetes: in netmon's folder, run pip install '.[kubernetes]'"
    ) from None

T = TypeVar("T")
_PAGE_ITEMS = 500
_TIMEOUT_SECONDS = 20
# A watch reports a pod as deleted once it no longer matches.
_HOLDS_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class ApiError(NetmonError):
    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


class Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None
    next_page: str = field(default="", name="continue")


class FieldRef(Struct, rename="camel"):
    field_path: str = ""


class Source(Struct, rename="camel"):
    field_ref: FieldRef = field(default_factory=FieldRef)


class Variable(Struct, rename="camel"):
    name: str
    value: str = ""
    value_from: Source | None = None


class Resources(Struct):
    limits: dict[str, str] = {}  # A device must have a limit, and need have no request.


class Container(Struct):
    env: list[Variable] = []
    resources: Resources = field(default_factory=Resources)


class PodSpec(Struct, rename="camel"):
    node_name: str = ""
    containers: list[Container] = []
    resource_claims: list[Any] = []


class PodStatus(Struct, rename="camel"):
    start_time: datetime | None = None


class Pod(Struct):
    metadata: Metadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class NodeSpec(Struct):
    taints: list[dict[str, Any]] = []  # They are written back, so every field is kept.


class Node(Struct):
    metadata: Metadata
    spec: NodeSpec = field(default_factory=NodeSpec)


class _Page(Struct, Generic[T]):
    metadata: Metadata
    items: list[T]


class _Event(Struct):
    type: str
    object: msgspec.Raw


class _Status(Struct):
    message: str
    code: int | None = None


class Api:
    def __init__(self) -> None:
        """Uses KUBECONFIG if it is set, else the pod's service account, else ~/.kube/config."""
        settings = client.Configuration(retries=0)
        # env KUBECONFIG: Outside a pod, this file names the cluster for `netmon serve --kubernetes`.
        path = os.environ.get("KUBECONFIG")
        try:
            if not path and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(settings)
            else:
                config.load_kube_config(path or None, client_configuration=settings, persist_config=False)
        except Exception as error:  # noqa: BLE001 (a malformed file raises whatever its parser does)
            cause = " ".join(str(error).split())
            raise InputError(f"--kubernetes needs a pod's service account or a file in KUBECONFIG: {cause}") from None
        self._core, self._url = client.CoreV1Api(client.ApiClient(settings)), settings.host

    def pods(self) -> tuple[list[Pod], str]:
        """Returns the pods that hold a node, and the version from which to watch them."""
        with self._trying("list pods"):
            return _listed(self._core.list_pod_for_all_namespaces, _Page[Pod], field_selector=_HOLDS_A_NODE)

    def pod_changes(self, version: str, seconds: int) -> Iterator[tuple[str, Pod]]:
        """Yields for that long. A BOOKMARK's pod has only a version."""
        with self._trying("watch pods"):
            # The client's Watch either builds its models, or fails on the error that says that a version is too old.
            reply: Any = self._core.list_pod_for_all_namespaces(
                watch=True,
                field_selector=_HOLDS_A_NODE,
                resource_version=version,
                allow_watch_bookmarks=True,
                timeout_seconds=seconds,
                _preload_content=False,
                _request_timeout=(_TIMEOUT_SECONDS, seconds + _TIMEOUT_SECONDS),
            )
            with contextlib.closing(reply):
                for event in (msgspec.json.decode(line, type=_Event) for line in reply):
                    if event.type == "ERROR":
                        status = msgspec.json.decode(event.object, type=_Status)
                        raise client.ApiException(status.code, status.message)
                    yield event.type, msgspec.json.decode(event.object, type=Pod)

    def nodes(self) -> list[Node]:
        with self._trying("list nodes"):
            return _listed(self._core.list_node, _Page[Node])[0]

    def set_taints(self, node: Node, taints: list[dict[str, Any]], annotations: dict[str, str | None]) -> None:
        """A patch replaces the whole list. With the version, it is refused with 409 if the node has changed since."""
        metadata = {"resourceVersion": node.metadata.resource_version, "annotations": annotations}
        with self._trying(f"change the taints of {node.metadata.name}"):
            self._core.patch_node(
                node.metadata.name,
                {"metadata": metadata, "spec": {"taints": taints}},
                field_manager="netmon",
                _content_type="application/merge-patch+json",
                _request_timeout=_TIMEOUT_SECONDS,
            )

    @contextlib.contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        head = f"cannot {what} at {self._url}"
        try:
            yield
        except client.ApiException as error:
            raise ApiError(f"{head}: {_message_of(error)}", error.status) from None
        except urllib3.exceptions.MaxRetryError as error:
            raise ApiError(f"{head}: {error.reason}") from None
        except (urllib3.exceptions.HTTPError, OSError, ValueError, config.ConfigException) as error:
            raise ApiError(f"{head}: {error}") from None


def _listed(call: Callable[..., Any], kind: type[_Page[T]], **query: str) -> tuple[list[T], str]:
    items: list[T] = []
    while True:
        reply = call(limit=_PAGE_ITEMS, _preload_content=False, _request_timeout=_TIMEOUT_SECONDS, **query)
        page = msgspec.json.decode(reply.data, type=kind)
        items += page.items
        if not page.metadata.next_page:
            return items, page.metadata.resource_version
        query["_continue"] = page.metadata.next_page


def _message_of(error: client.ApiException) -> str:
    try:
        return msgspec.json.decode(error.body or "", type=_Status).message
    except msgspec.DecodeError:  # It is a proxy's answer, or an error within a watch.
        return f"{error.status} {error.reason}"
