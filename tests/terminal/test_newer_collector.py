"""A newer collector may send finding kinds and verdicts that this version does not know."""

import pytest

from netmon.model.health import Coverage, Finding, Health
from netmon.model.scaling import Scaling
from netmon.terminal import common, explain_output

WORDS = ["new_word", "", "[red]x[/blue] \x1b[2J|"]


def finding(kind):
    return Finding(id="f", kind=kind, severity="warning", summary="the summary", next_step="the next step")


@pytest.mark.parametrize("word", WORDS)
def test_any_kind_is_printed(word, capsys):
    health = Health(status="degraded", summary="", as_of=0, coverage=Coverage(), findings=[finding(word)])
    common.show_health(health, as_json=False)
    out = capsys.readouterr().out
    assert word[:8] in out
    assert "the next step" in out
    assert "\x1b" not in out


@pytest.mark.parametrize("word", WORDS)
def test_any_verdict_is_printed(word, capsys):
    result = Scaling(verdict=word, summary="the verdict", phases={"a": word, "b": word}, findings=[finding(word)])
    common.show_scaling(result, as_json=False)
    explain_output.print_explanation(result, [])
    out = capsys.readouterr().out + explain_output.markdown(result, [])
    assert out.count("the verdict") == 3
    assert "\x1b" not in out


@pytest.mark.parametrize("word", WORDS)
def test_an_unknown_word_never_exits_as_healthy(word):
    assert common.status_exit(word) == 3
    assert (common.verdict_exit(word, strict=True), common.verdict_exit(word, strict=False)) == (1, 0)
