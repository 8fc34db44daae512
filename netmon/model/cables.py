"""What is remembered of a cable's end, and the document that `netmon link` prints."""

from __future__ import annotations

from msgspec import Struct

from netmon.model.health import Episode, Finding
from netmon.model.report import CableReading

# NVIDIA's UFM isolates a link above these bit error rates, each over its own time in seconds. netmon also asks for
# errors at so many separate times, since a burst says little about the cable.
SHORT_WINDOW_SECONDS, LONG_WINDOW_SECONDS = 12 * 60.0, 125 * 60.0
ERROR_LIMITS = ((SHORT_WINDOW_SECONDS, 1e-14, 2), (LONG_WINDOW_SECONDS, 1e-15, 3))
HOTTEST_CELSIUS, FASTEST_WARMING_CELSIUS = 70.0, 10.0  # It also isolates one whose module is beyond these.
STANDS_SECONDS = 86400.0  # A reading is judged for this long, unless a newer one comes.


class Rise(Struct, array_like=True, gc=False):
    """The errors that got past correction between two readings."""

    since: float
    until: float
    errors: int


class FormerModule(Struct, gc=False):
    vendor: str | None
    part_number: str | None
    serial_number: str
    until: float  # It was last read at this time.


class KnownCableEnd(Struct, gc=False, omit_defaults=True):
    reading: CableReading
    read_at: float
    received_at: float
    watched_since: float  # Its count of errors has been followed from this time on.
    rises: list[Rise] = []
    warmed_celsius: float | None = None  # The module's temperature rose by this much since the reading before.
    former_modules: list[FormerModule] = []


class LinkSide(Struct, kw_only=True):
    name: str
    switch: str | None = None
    node: str | None = None
    device: str | None = None
    guid: str | None = None
    port: int | None = None
    front_label: str | None = None
    state: str | None = None
    rate_gbps: float | None = None
    lanes: int | None = None
    speed: str | None = None
    recent_counts: dict[str, int] = {}  # These are the errors, discards and link losses that the rules still weigh.
    # Only a run of ibdiagnet gives these, which count since the counters were last cleared.
    total_counts: dict[str, int] = {}
    cable: CableReading | None = None
    cable_read_at: float | None = None
    former_modules: list[FormerModule] = []  # The port had these modules before, up to four.


class LinkDocument(Struct, kw_only=True):
    name: str
    fabric: str
    as_of: float
    simulated: bool = False
    ends: list[LinkSide]  # The end that was asked for comes first. The other is left out if it is unknown.
    findings: list[Finding] = []  # These are open.
    history: list[Episode] = []  # These are its last 50 episodes.
    blind_spots: list[str] = []
