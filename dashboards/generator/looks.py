"""How each kind of quantity is shown: its unit, its thresholds, and the words that stand for its values."""

from __future__ import annotations

from typing import NamedTuple

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from netmon.model.thresholds import Thresholds

GREY = "#808080"
_LIMITS = Thresholds()


class Look(NamedTuple):
    unit: str
    steps: tuple[tuple[float, str], ...] = ((0, "text"),)  # from this value up, this colour
    words: tuple[tuple[int, str, str], ...] = ()  # a value, its text, its colour
    maximum: float | None = None
    of_the_largest: bool = False  # the steps are percentages of the largest value shown
    from_zero: bool = True

    def thresholds(self) -> dashboard.ThresholdsConfig:
        """Grafana gives a missing value the base colour, so that one is always grey."""
        mode = model.ThresholdsMode.PERCENTAGE if self.of_the_largest else model.ThresholdsMode.ABSOLUTE
        steps = [model.Threshold(value, colour) for value, colour in ((None, GREY), *self.steps)]
        return dashboard.ThresholdsConfig().mode(mode).steps(steps)

    def mappings(self) -> list[model.ValueMapping]:
        results = {str(value): model.ValueMappingResult(text=text, color=colour) for value, text, colour in self.words}
        if self.of_the_largest:  # here Grafana takes a missing value for 0%
            missing = model.DashboardSpecialValueMapOptions(
                model.SpecialValueMatch.NULL, model.ValueMappingResult(color=GREY)
            )
            return [model.SpecialValueMap(missing)]
        return [model.ValueMap(results)] if results else []


COUNT = Look("none")
BYTES_PER_S = Look("Bps")
EVENTS_PER_S = Look("cps")
ERRORS_PER_S = Look("cps", ((0, "green"), (_LIMITS.link_errors / _LIMITS.error_window_seconds, "red")))
FAULTS = Look("none", ((0, "green"), (1, "red")))
ALARMS = Look("none", ((0, "text"), (1, "red")))  # Not green at 0, which says nothing of what is not read.
# Readings have no colour: the limits depend on the module, and a finding says when one is out of line.
BIT_ERRORS = Look("sci", from_zero=False)
LIGHT = Look("dBm", ((-100, "text"),), from_zero=False)
HEAT = Look("celsius")
DETAIL = Look("none", words=((0, "Every port", "text"), (1, "Ports of interest", "text")))
LOSS = Look("Bps", ((0, "red"),))
SHARE = Look("percentunit", maximum=1)
UTILIZATION = Look("percentunit", ((0, "text"), (0.9, "orange")), maximum=1)
KEPT = Look("percentunit", ((0, "red"), (_LIMITS.collapse_ratio, "green")))
PAIR_RATE = Look("Bps", ((0, "red"), (_LIMITS.collapse_ratio * 100, "green")), of_the_largest=True)
STALL = Look("percentunit", ((0, "green"), (0.1, "yellow"), (_LIMITS.stall_ratio, "red")), maximum=1)
STALL_OR_STATE = STALL._replace(words=((-1, "unknown", GREY), (-2, "down", "purple")))
UP = Look("none", words=((0, "DOWN", "red"), (1, "UP", "green")))
AGE = Look("s", ((0, "green"), (_LIMITS.stale_seconds, "red")))
DURATION = Look("s")
SEVERITY = Look("none", words=((1, "info", GREY), (2, "warning", "orange"), (3, "critical", "red")))
STATUS = Look(
    "none", words=((1, "UNKNOWN", GREY), (2, "HEALTHY", "green"), (3, "DEGRADED", "orange"), (4, "CRITICAL", "red"))
)
VERDICT = Look(
    "none",
    words=(
        (1, "UNDETERMINED", GREY),
        (2, "HEALTHY", "green"),
        (3, "PLATEAU", "orange"),
        (4, "SLOW", "orange"),
        (5, "COLLAPSE", "red"),
    ),
)
JOB_VERDICT = Look(
    "none",
    words=(
        (1, "HEALTHY", "green"),
        (2, "UNDETERMINED", GREY),
        (3, "SLOW", "orange"),
        (4, "FAILED", "red"),
        (5, "HUNG", "red"),
    ),
)
ORIGIN = Look("none", words=((0, "Measured", "text"), (1, "SIMULATED", "purple")))


def coded(metric: str, label: str, look: Look, selector: str = "") -> str:
    """Turns a label into the number that `look` has a word for, since only numbers can be coloured."""
    series = ((f'{metric}{{{selector}{label}="{text.lower()}"}}', value) for value, text, _ in look.words)
    return " or ".join(f"({one} == 1) * {value}" for one, value in series)
