"""The tables of docs/settings.md: each key with its comment, and each variable with its `# env NAME:` comment."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from msgspec import NODEFAULT, inspect

from docs.generator.common import ROOT, as_code, comments, table
from netmon.collector.settings import CollectorSettings
from netmon_agent.settings import AgentSettings

_DESCRIBED = re.compile(r"# env (\w+): (.+(?:\n *#   .+)*)")
_NAMED = re.compile(r"\bNETMON_[A-Z_]*[A-Z]\b")
_SUFFIXES = {".py", ".sh", ".sbatch", ".nhc", ".service", ".yaml", ".tpl"}


def blocks() -> dict[str, str]:
    found = dict(_tables("collector", CollectorSettings)) | dict(_tables("agent", AgentSettings))
    del found["agent.check.thresholds"]  # They are the collector's.
    paths = [path for name in ("netmon", "agents") for path in (ROOT / name).rglob("*") if path.suffix in _SUFFIXES]
    source = "\n".join(path.read_text(encoding="utf-8") for path in (*paths, ROOT / "docker-compose.yml"))
    return found | {"variables": variables(source)}


def variables(source: str) -> str:
    described = {name: re.sub(r"\n *# +", " ", text) for name, text in _DESCRIBED.findall(source)}
    if missing := set(_NAMED.findall(source)) - set(described):
        raise ValueError(f"{as_code(sorted(missing))} needs a comment `# env NAME: A sentence.` where it is read")
    return table(("Variable", "Meaning"), ((f"`{name}`", text) for name, text in sorted(described.items())))


def _tables(name: str, section: type) -> Iterator[tuple[str, str]]:
    struct, rows = inspect.type_info(section), []
    assert isinstance(struct, inspect.StructType)
    for field in struct.fields:
        if isinstance(field.type, inspect.StructType):
            yield from _tables(f"{name}.{field.name}", field.type.cls)
        elif text := comments(section)[field.name]:
            rows.append((f"`{field.name}`", _default(field.default), _allowed(field.type), text))
        else:
            raise ValueError(f"{section.__name__}.{field.name} needs a comment that describes it")
    yield name, table(("Key", "Default", "Allowed", "Meaning"), rows)


def _default(value: object) -> str:
    if value is None or value is NODEFAULT:
        return ""
    return f"`{json.dumps(value).removesuffix('.0')}`"


def _allowed(kind: inspect.Type) -> str:
    match kind:
        case inspect.UnionType(types=[inner, *_]) | inspect.VarTupleType(item_type=inner):
            return _allowed(inner)
        case inspect.LiteralType():
            return as_code(sorted(map(str, kind.values)))
        case inspect.IntType() | inspect.FloatType() if (kind.ge, kind.gt) != (None, None):
            least = f"{kind.ge:g}" if kind.gt is None else f"above {kind.gt:g}"
            if kind.le is None or kind.le >= 1e6:  # Such a limit only keeps out nonsense.
                return least if kind.ge is None else f"{least} or more"
            return f"{least}{'' if kind.gt is None else ', up'} to {kind.le:g}"
    return ""
