"""The committed dashboards as files: up to date, valid, and whole."""

import json
import re
import subprocess
import sys

import pytest

from tests.dashboards.boards import BOARDS, FOLDER, TOOLS, need_grafana_packages

PANELS = [panel for board in BOARDS.values() for panel in board["panels"]]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs Python 3.11, for Grafana's SDK")
def test_the_json_is_what_the_generator_writes():
    from dashboards.generator.__main__ import files

    committed = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert committed == files(), "run: python -m dashboards.generator"


@pytest.mark.lab
def test_grafanas_schema_takes_the_dashboards_and_refuses_spoilt_ones(tmp_path):
    need_grafana_packages()
    texts = {name: json.dumps(board, indent=1) for name, board in BOARDS.items()}
    spoilt = {
        "option": ('"graphMode"', '"graphStyle"'),
        "enum": ('"color-background"', '"colour-background"'),
        "override": ('"custom.width"', '"custom.wide"'),
        "required": ('"schemaVersion"', '"version"'),
    }
    texts |= {name: texts["fabric"].replace(*change) for name, change in spoilt.items()}
    for name, text in texts.items():
        source = f'import type {{ Dashboard }} from "{TOOLS}/schema";\nexport const board: Dashboard = {text};\n'
        (tmp_path / f"{name}.ts").write_text(source)
    options = "--noEmit --strict --skipLibCheck --target es2022 --moduleResolution node10 --module es2022"
    command = ["node", TOOLS / "node_modules/typescript/bin/tsc", *options.split(), *(f"{name}.ts" for name in texts)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert set(re.findall(r"(\w+)\.ts\(\d+,\d+\): error", done.stdout)) == set(spoilt), done.stdout[:3000] + done.stderr


def test_every_panel_has_a_sentence_a_unit_thresholds_and_a_word_for_no_data():
    for panel in PANELS:
        defaults = panel["fieldConfig"]["defaults"]
        assert re.fullmatch(r"[A-Z][^.]+\.", panel["description"]), panel["title"]
        assert defaults["unit"] and not defaults["noValue"][0].isdigit(), panel["title"]
        assert defaults["thresholds"]["steps"][0] == {"value": None, "color": "#808080"}, panel["title"]


def test_every_query_goes_through_the_data_source_and_collector_variables():
    for panel in PANELS:
        for target in panel["targets"]:
            assert panel["datasource"]["uid"] == target["datasource"]["uid"] == "${datasource}"
            assert not re.search(r'(?<!=~")netmon_\w+\b(?!\{instance="\$collector")', target["expr"])
            assert "vector(0)" not in target["expr"]


def test_every_drill_down_leads_to_a_variable_of_a_dashboard():
    variables = {(board["uid"], one["name"]) for board in BOARDS.values() for one in board["templating"]["list"]}
    led_to = set(re.findall(r"/d/([\w-]+)\?\S*?&var-(\w+)=", json.dumps(PANELS, indent=1)))
    assert led_to == {("netmon-node", "node"), ("netmon-link", "port_name"), ("netmon-jobs", "job_id")} <= variables


def test_panels_fill_their_rows_and_do_not_overlap():
    for board in BOARDS.values():
        places = [panel["gridPos"] for panel in board["panels"]]
        cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]
        assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)], board["title"]
