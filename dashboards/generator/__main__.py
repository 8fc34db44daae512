from __future__ import annotations

from pathlib import Path

from dashboards.generator import cables, fabric, jobs, link, node, scaling
from dashboards.generator.board import to_json

FOLDER = Path(__file__).resolve().parent.parent / "grafana" / "dashboards"


def files() -> dict[str, str]:
    boards = {"fabric": fabric, "jobs": jobs, "cables": cables, "scaling": scaling, "node": node, "link": link}
    return {f"netmon-{name}.json": to_json(module.build()) for name, module in boards.items()}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text)
