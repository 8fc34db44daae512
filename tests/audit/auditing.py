"""Runs `netmon audit` in this process, on fabrics that are written as lists of cables."""

import contextlib
import io
import json

from netmon.cli.main import app
from tests.topology.fabrics import guid


def audited(*arguments):
    """Returns the health document, with the exit status under `exit`."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            app(["audit", *map(str, arguments), "--json"], standalone_mode=False)
        except SystemExit as stop:
            return {**json.loads(out.getvalue()), "exit": stop.code}


def serious(health):
    return [finding for finding in health["findings"] if finding["severity"] != "info"]


def kinds(health):
    return sorted(finding["kind"] for finding in serious(health))


def said(health):
    return " ".join(health["blind_spots"])


class Wired:
    """Cables with fixed ports, so that changing one leaves the others where they are. An end is a name and a port."""

    def __init__(self, cables):
        used = {}
        self.cables = []
        for a, b in cables:
            used[a], used[b] = used.get(a, 0) + 1, used.get(b, 0) + 1
            self.cables.append([(a, used[a]), (b, used[b]), "4x NDR"])

    def _at(self, end):
        end = (end, 1) if isinstance(end, str) else end
        return next((cable, cable.index(end)) for cable in self.cables if end in cable)

    def swap(self, one, other):
        (first, at), (second, other_at) = self._at(one), self._at(other)
        first[at], second[other_at] = second[other_at], first[at]
        return self

    def move(self, end, to):
        cable, at = self._at(end)
        cable[at] = to
        return self

    def pull(self, *ends):
        for end in ends:
            self.cables.remove(self._at(end)[0])
        return self

    def slow(self, end, rate):
        self._at(end)[0][2] = rate
        return self

    def text(self, rename=lambda name: name):
        """As `ibnetdiscover -p` prints it."""
        lids = {}

        def side(name, port):
            return f"{'CA' if ' ' in name else 'SW'} {lids.setdefault(name, len(lids) + 1)} {port} {guid(name)}"

        pairs = [(near, far, rate) for a, b, rate in self.cables for near, far in ((a, b), (b, a))]
        return "".join(
            f"{side(*a)} {rate} - {side(*b)} ( '{rename(a[0])}' - '{rename(b[0])}' )\n" for a, b, rate in pairs
        )

    def rows(self):
        """Each is a device and a port, twice, as a plan has them."""
        return [
            [cell for name, port in cable[:2] for cell in (name.split() if " " in name else (name, str(port)))]
            for cable in self.cables
        ]

    def ndt(self):
        return "#StartDevice,StartPort,EndDevice,EndPort\n" + "".join(",".join(row) + "\n" for row in self.rows())


def audit_of(folder, fabric, plan=None, *options):
    (folder / "fabric").write_text(fabric if isinstance(fabric, str) else fabric.text())
    if plan is None:
        return audited(folder / "fabric")
    (folder / "plan").write_bytes(plan if isinstance(plan, bytes) else plan.encode())
    return audited(folder / "fabric", "--plan", folder / "plan", *options)
