"""The committed dashboards, and as much of Grafana as it takes to run their queries."""

import json
import re
import subprocess

from tests.needs import ROOT, need, need_programs

FOLDER = ROOT / "dashboards" / "grafana" / "dashboards"
TOOLS = ROOT / "tests" / "dashboards" / "grafana"
BOARDS = {path.stem.removeprefix("netmon-"): json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def need_grafana_packages():
    need_programs("node")
    need((TOOLS / "node_modules").is_dir(), f"Grafana's packages (npm ci --prefix {TOOLS.relative_to(ROOT)})")


def panel(board, title):
    return next(one for one in BOARDS[board]["panels"] if one["title"] == title)


class Viewer:
    """Someone who looks at the dashboards at one moment, having chosen some of the variables."""

    def __init__(self, prometheus, at, **chosen):
        self._prometheus, self._at = prometheus, at
        self.variables = {"__range": "30m", "__rate_interval": "1m", "collector": prometheus.instance, **chosen}

    def _filled(self, text):
        return re.sub(r"\$(\w+)", lambda found: self.variables[found[1]], text)

    def options(self, variable):
        query = self._filled(variable["query"])
        if found := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
            return self._prometheus.get(f"label/{found[2]}/values", **{"match[]": found[1]})
        rows = self._prometheus.query(re.fullmatch(r"query_result\((.+)\)", query)[1], self._at)
        lines = [", ".join(f'{name}="{value}"' for name, value in labels.items()) for labels, _ in rows]
        return [re.search(variable["regex"].strip("/"), line)[1] for line in lines]

    def run(self, target):
        expression = self._filled(target["expr"])
        if target.get("instant"):
            return self._prometheus.query(expression, self._at)
        found = self._prometheus.get("query_range", query=expression, start=self._at - 60, end=self._at, step=1)
        return [(series["metric"], float(series["values"][-1][1])) for series in found["result"]]

    def draw(self, *panels):
        """For each table, bar chart or number: its columns, each a list of [text, colour]."""
        need_grafana_packages()
        asked = [{"panel": one, "results": [self.run(target) for target in one["targets"]]} for one in panels]
        done = subprocess.run(["node", TOOLS / "draw.cjs"], input=json.dumps(asked), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)
