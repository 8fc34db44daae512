"""What a release shows from outside, as facts about subjects. A later release may add facts, and must keep these."""

from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
INPUTS = HERE / "version1/inputs"
# Objects whose keys are data, so that only the type of their values is pinned.
MAPS = {"cables_by_rate", "counter_bits", "counters", "events", "phases", "settings", "versions"}
# Fields whose content is not promised, or depends on the machine.
OPAQUE = {"evidence", "sources", "unread", "cpu_wait_ratio"}
TYPES = {bool: ["boolean"], int: ["integer", "number"], float: ["number"], str: ["string"], type(None): []}


class Facts(defaultdict):
    def __init__(self):
        super().__init__(set)

    def note(self, subject, *facts):
        self[subject].update(facts)

    def note_shape(self, subject, value, name=""):
        """Notes the type of a JSON value and of all that it holds."""
        if name in OPAQUE:
            return
        self.note(subject, *{**TYPES, list: ["array"], dict: ["object"]}[type(value)])
        if isinstance(value, list):
            for element in value:
                self.note_shape(f"{subject}[]", element)
        elif isinstance(value, dict):
            for key, inner in value.items():
                self.note_shape(f"{subject}.{'*' if name in MAPS else key}", inner, key)

    def as_text(self):
        return "".join(" | ".join([subject, *sorted(self[subject])]) + "\n" for subject in sorted(self))

    def missing(self, golden_name):
        """Returns a line for each subject of the golden file that is gone, or has lost a fact."""
        lines = (HERE / f"golden/{golden_name}.txt").read_text().splitlines()
        assert lines
        problems = []
        for subject, *facts in (line.split(" | ") for line in lines):
            if subject not in self:
                problems.append(f"{subject}: gone")
            elif lost := [fact for fact in facts if not self._holds(subject, fact)]:
                problems.append(f"{subject}: had {lost}, and now has {sorted(self[subject])}")
        return problems

    def _holds(self, subject, fact):
        return fact in self[subject] or (fact.startswith("takes ") and "takes any" in self[subject])
