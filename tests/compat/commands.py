"""The command lines, from --help and from running them."""

import re

from tests.compat.facts import Facts
from tests.lab.processes import run
from tests.needs import BIN, ROOT

CHOICES = [
    "netmon demo --fault",
    "netmon scale-test --placement",
    "netmon scale-test --probe",
    "netmon-agent check --format",
    "netmon-agent probe",
    "netmon-agent probe scale --probe",
    "netmon-agent slurm-hook",
    "netmon-agent snapshot --format",
]


def call(line, *more, **options):
    program, *words = line.split()
    return run(BIN / program, *words, *more, **options)


def _entries(text, heading):
    """Returns each entry under a heading of the help as (its first column, the rest)."""
    sections = re.findall(rf"^{heading}(?: to .*)?:\n((?: .*\n)*)", text, re.MULTILINE)
    entries = re.split(r"^  (?=\S)", "".join(sections), flags=re.MULTILINE)[1:]
    return [(first, " ".join(" ".join(rest).split())) for first, *rest in (re.split(r"\s{2,}|\n", e) for e in entries)]


def _note_option(facts, command, first_column, description):
    names = re.findall(r"(?:^| )(--?[a-z][\w-]*)", first_column)
    found = ["flag" if first_column.endswith(names[-1]) else "has a value"]
    found += [f"variable {name}" for name in re.findall(r"env var: (\w+)", description)]
    # A default in a sentence counts if it is a number or a path.
    if default := re.search(r"\bdefault: \(?([^\s;)\]]+)|Default: ([\d/~][^\s,;]*)", description):
        value = (default[1] or default[2]).rstrip(".")
        found.append(f"default {value.removesuffix('.0')}")
    for name in names:
        facts.note(f"{command} {name}", *found)


def _note_help(facts, command):
    text = call(command, "--help").stdout
    for entry in _entries(text, "Options"):
        _note_option(facts, command, *entry)
    usage = text.partition("\n\n")[0].partition("[OPTIONS]")[2]
    arguments = [word for word in usage.split() if word not in ("--", "[--]")]
    if " " in command:
        facts.note(command, f"needs {sum(not word.startswith('[') for word in arguments)} arguments")
        facts.note(command, *(f"has argument {place + 1}" for place in range(len(arguments))))
    for name, _ in _entries(text, "Commands"):
        _note_help(facts, f"{command} {name}")


def observe_commands(_):
    facts = Facts()
    for program in ("netmon", "netmon-agent"):
        _note_help(facts, program)
    for line in CHOICES:
        offered = call(line, "no-such-choice").stderr.partition("one of")[2]
        facts.note(line, *(f"choice {word}" for word in re.findall(r"\w[\w-]*", offered.partition(".")[0])))
    return facts


def observe_shipped_variables(_):
    """The variables that the shipped scripts and the Compose file read."""
    facts = Facts()
    for path in [ROOT / "docker-compose.yml", *ROOT.glob("agents/slurm/*"), *ROOT.glob("agents/kubernetes/*.sh")]:
        if path.is_file() and (names := re.findall(r"\$\{?(NETMON_\w+)", path.read_text())):
            facts.note(str(path.relative_to(ROOT)), *names)
    return facts
