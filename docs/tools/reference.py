"""A MkDocs hook that writes the reference from the code: `__all__`, the parser and the ops."""

import argparse
import html
import inspect
import re
import textwrap
from collections.abc import Iterator
from types import ModuleType

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import sanain_fast
from sanain_fast import cli, escnn, ops
from sanain_fast.ops.core.registry import OPS

_FLAGS = """\
# Commands and flags

This page lists what `sanain-fast COMMAND --help` prints. [The command's guide](../command.md) shows
the flags in use, and [Training](../training.md) says which defaults are chosen from your data.
"""
_OPS = """\
# Ops

The layers are built on these ops, and most programs need only the layers. The ops are at
`torch.ops.sanain_fast` once both `torch` and `sanain_fast.nn` are imported.
[The Python guide](../interface.md#ops) explains how they name a field.
"""


def _packages(package: ModuleType) -> Iterator[ModuleType]:
    yield package
    for name in package.__all__:
        if inspect.ismodule(value := getattr(package, name)):
            yield from _packages(value)


def _names(package: ModuleType) -> Iterator[str]:
    """Yield a package's page. Each name has its public heading, wherever it is defined."""
    yield f"# `{package.__name__}`"
    yield inspect.cleandoc(package.__doc__ or "").partition("\n\n")[0]
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.ismodule(value):
            continue
        if package is not sanain_fast and name in sanain_fast.__all__:
            yield f"## {name}\n\nThis is [`sanain_fast.{name}`][{value.__module__}.{name}]."
            continue
        if name != value.__name__:
            yield f"## {name}\n\nThis is [`{value.__name__}`][{value.__module__}.{value.__name__}]."
            continue
        yield (
            f"::: {value.__module__}.{value.__qualname__}\n"
            f"    options: {{heading: {name}, toc_label: {name}, show_root_full_path: false}}"
        )


def _cell(text: str) -> str:
    """Return help as Markdown, with the flags that it mentions as code."""
    text = html.escape(text.replace("%%", "%"), quote=False).replace("|", "&#124;")
    return re.sub(r"(?<![\w-])--[a-z][a-z-]*", r"`\g<0>`", text)


def _row(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    value += "..." * (action.nargs in ("*", "+"))
    text = _cell(action.help or "")
    if action.choices:
        value = "NAME"
        text += "<br>One of " + ", ".join(f"`{choice}`" for choice in action.choices)
    names = [f"`{f'{flag} {value}'.strip()}`" for flag in action.option_strings or [""]]
    return f"| {'<br>'.join(names)} | {text} |"


def _command(parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"## {parser.prog}"
    yield _cell(parser.description or "")
    tables: dict[str, list[str]] = {}
    commands: list[argparse.ArgumentParser] = []
    for group in parser._action_groups:
        own = group in (parser._positionals, parser._optionals)
        for action in group._group_actions:
            if isinstance(action, argparse._SubParsersAction):
                commands += action.choices.values()
            elif not (isinstance(action, argparse._HelpAction) and " " in parser.prog):
                title = "" if own else f"### {str(group.title).capitalize()}\n\n"
                tables.setdefault(title, []).append(_row(action))
    for title, rows in tables.items():
        yield "\n".join([f"{title}| argument | meaning |", "| --- | --- |", *rows])
    for command in commands:
        yield from _command(command)


def _ops() -> Iterator[str]:
    yield _OPS
    for name in sorted(name for name in OPS if not name.startswith("_")):
        op = OPS[name]
        schema = textwrap.fill(f"{name}({op.spec.parameters})", 90, subsequent_indent="    ")
        meaning = inspect.getdoc(getattr(ops, name))
        yield f"## {name}\n\n```text\n{schema} -> {op.spec.returns}\n\n{meaning}\n```"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    packages = *_packages(sanain_fast), *_packages(escnn)
    pages = {each.__name__.removeprefix("sanain_fast."): [*_names(each)] for each in packages}
    pages |= {"flags": [_FLAGS, *_command(cli._parser())], "ops": [*_ops()]}
    for name, parts in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content="\n\n".join(parts)))
    return files
