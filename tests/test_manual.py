"""The manual's command lines parse, and its links and the code's mentions of it lead somewhere."""

import re
import shlex

import click
import pytest
from markdown_it import MarkdownIt

from netmon.cli.main import app as netmon
from netmon_agent.cli.main import app as agent
from tests.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = {"netmon": netmon, "netmon-agent": agent}
TOKENS = {page: MarkdownIt().enable("table").parse(page.read_text()) for page in PAGES}
# A program starts the line, or follows a pipe, a variable, `--` or a launcher's option.
COMMAND = re.compile(r"(?:^|\| |=\S+ |-- )(netmon(?:-agent)? [a-z][^#|>\n]*)", re.MULTILINE)


def inlines(page, kind):
    return [child for token in TOKENS[page] for child in token.children or () if child.type == kind]


def command_lines(page):
    """Yields each command line, and whether it is whole. One in a sentence may name a command or an option alone."""
    for token in TOKENS[page]:
        if token.type == "fence" and token.info in ("sh", "console"):
            text = token.content.replace("\\\n", " ")
            if token.info == "console":
                text = "\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE))
            yield from ((line, True) for line in COMMAND.findall(text))
    for code in inlines(page, "code_inline"):
        yield from ((line, False) for line in COMMAND.findall(code.content))


def fault_in(line, is_whole):
    program, name, *words = shlex.split(line)
    if (command := PROGRAMS[program].commands.get(name)) is None:
        return f"there is no command {name}"
    try:
        if is_whole:
            command.make_context(name, words)
        else:
            command.make_parser(click.Context(command, **command.context_settings)).parse_args(words)
    except click.UsageError as error:
        return None if not is_whole and "requires an argument" in error.message else error.format_message()
    return None


def anchors(page):
    tokens = TOKENS[page]
    titles = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def leads_somewhere(target, page):
    path, _, anchor = target.partition("#")
    found = (page.parent / path).resolve() if path else page
    return found.exists() and (not anchor or anchor in anchors(found))


def test_every_command_line_parses(monkeypatch):
    # The files in the examples are the reader's own.
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)
    lines = {line for page in PAGES for line in command_lines(page)}
    assert len(lines) > 100
    assert {line: fault for line, is_whole in lines if (fault := fault_in(line, is_whole))} == {}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    targets = [link.attrs["href"] for link in inlines(page, "link_open")]
    targets += [image.attrs["src"] for image in inlines(page, "image")]
    assert [target for target in targets if "://" not in target and not leads_somewhere(target, page)] == []


def test_the_readme_leads_to_every_page():
    targets = {link.attrs["href"] for link in inlines(PAGES[0], "link_open")}
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= targets


def test_the_code_names_only_pages_that_exist():
    files = [
        file
        for folder in ("netmon", "agents", "benchmarks", "dashboards")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".yaml", ".yml", ".sh", ".js", ".txt", ".service")
    ]
    named = {name for file in files for name in re.findall(r"(?<![\w/])docs/(\w+\.md)", file.read_text())}
    assert named and named <= {page.name for page in PAGES}
