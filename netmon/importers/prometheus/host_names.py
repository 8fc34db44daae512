"""Says which node a series is of. Sites relabel in many ways, and no series of a host has a GUID."""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Mapping

from netmon.importers.prometheus.samples import Series

_LABELS = ("node", "nodename", "node_name", "kubernetes_node", "hostname", "Hostname", "host")


def short(name: str) -> str:
    return name if _is_address(name) else name.partition(".")[0]


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return host.startswith("localhost")


def _host_of(instance: str) -> str:
    host, _, port = instance.rpartition(":")
    return host.strip("[]") if port.isdecimal() and not _is_address(instance) else instance


class HostNames:
    def __init__(self, label: str | None) -> None:
        self._label = label
        self.known: set[str] = set()  # The topology, an agent or the user has these names, so they go first.
        self._given: dict[tuple[str | None, ...], str | None] = {}
        self._by_address: dict[str, str] = {}
        self._unames: dict[str, str] = {}

    def note_unames(self, unames: Iterable[Series]) -> None:
        """In a container the kernel's name may be the pod's, or the same on every node."""
        instances = defaultdict(set)
        for labels in (series.labels for series in unames):
            if (name := labels.get("nodename")) and name != labels.get("pod"):
                instances[name].add(labels.get("instance", ""))
        self._unames |= {instance: name for name, own in instances.items() if len(own) == 1 for instance in own}

    def of(self, labels: Mapping[str, str]) -> str | None:
        """A target keeps the name that it was first given. Returns None if it lacks the label that was asked for."""
        key = tuple(map(labels.get, (self._label or "", "instance", *_LABELS)))
        if key not in self._given:
            self._given[key] = name = self._choose(labels)
            if name:
                self.known.add(name)
                self._by_address.setdefault(_host_of(labels.get("instance", "")), name)
        return self._given[key]

    def _choose(self, labels: Mapping[str, str]) -> str | None:
        instance = labels.get("instance", "")
        if self._label and (self._label in labels or "gpu" not in labels):
            words = [_host_of(labels.get(self._label, ""))]
            last_resort = labels.get(self._label, "")
        else:
            words = [*(labels.get(name, "") for name in _LABELS), _host_of(instance), self._unames.get(instance, "")]
            last_resort = instance.removesuffix(":9100")
        words = [word for word in words if word and not _is_address(word)]
        options = [name for word in words for name in (short(word), word)]
        if "gpu" in labels:  # dcgm-exporter may share nothing but an address with node_exporter.
            options.append(self._by_address.get(_host_of(instance), ""))
        options = list(filter(None, (*options, last_resort)))
        return next((name[:255] for name in (*filter(self.known.__contains__, options), *options)), None)
