"""The manual's reference has every public name, argument, op and flag."""

import html
import re
from functools import cache
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

from tests.promises import interface

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def section(tmp_path_factory):
    """Return the text under a heading of a built page of the reference."""
    site = tmp_path_factory.mktemp("site")
    config = load_config(
        str(ROOT / "mkdocs.yml"), site_dir=str(site), strict=False, draft_docs="*.md\n!reference/*"
    )
    config.plugins.on_startup(command="build", dirty=False)
    build(config)

    @cache
    def sections(page):
        built = (site / f"reference/{page}.html").read_text(encoding="utf-8")
        parts = built.replace("<br>", " ").split("<h2")[1:]
        texts = (html.unescape(re.sub(r"<[^>]*>", "", f"<{part}")).split("¶", 1) for part in parts)
        return {title.strip(): text for title, text in texts}

    return lambda page, heading: sections(page)[heading]


def test_every_name_is_there_with_its_arguments_and_its_docstring(section):
    for path, value in interface._exported():
        package, _, name = path.rpartition(".")
        page = package.removeprefix("sanain_fast.")
        if not callable(value):  # a package
            continue
        if name in interface.sf.__all__:
            assert name in section(page, name)
            page = "sanain_fast"
        if name != value.__name__:
            assert value.__name__ in section(page, name)
            continue
        words = set(re.findall(r"\w+", section(page, name)))
        assert value.__doc__, f"{path} has no docstring"
        assert set(re.findall(r"\w+", value.__doc__.splitlines()[0])) <= words, path
        assert {each.partition("=")[0] for each in interface.parameters(value)} <= {*words, "*"}


def test_every_op_is_there_with_its_arguments(section):
    for op in interface.OPS:
        schema = getattr(interface.torch.ops.sanain_fast, op).default._schema
        assert {each.name for each in schema.arguments} <= set(
            re.findall(r"\w+", section("ops", op))
        )


def test_every_flag_is_there_with_its_choices(section):
    for _, parser in interface._commands():
        words = set(re.findall(r"[\w-]+", section("flags", parser.prog)))
        for action in parser._actions:
            if action.option_strings and action.dest != "help":
                assert action.help, f"{action.option_strings} has no help"
                assert {*action.option_strings, *(action.choices or ())} <= words
