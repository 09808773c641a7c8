"""The table in docs/escnn.md says what `accelerate` does with every public class of the peers."""

import re
from importlib import import_module
from pathlib import Path

import pytest
from torch import nn

from sanain_fast.fusion.scopes import InTurn
from sanain_fast.interop import convert
from sanain_fast.interop.layers.conv import Conv
from sanain_fast.interop.unsupported import Unsupported

PAGE = (Path(__file__).parents[2] / "docs/escnn.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (.*) \| (fused|translated|left) \|", PAGE, re.M)
STATED = [(name, fate) for names, fate in ROWS for name in re.findall(r"`(\w+)`", names)]


def public(peer):
    module = import_module(f"{peer}.nn")
    members = {name: getattr(module, name) for name in module.__all__}
    return {n: kind for n, kind in members.items() if nn.Module in getattr(kind, "__mro__", ())}


def fate(kind):
    if kind.__dict__.get("__abstractmethods__"):
        return "left"
    try:
        convert._convert(layer := object.__new__(kind), convert._fates())
    except Unsupported:
        return "left"
    reads_through_norms = isinstance(layer, Conv) and not layer._transposed
    fuses = reads_through_norms or isinstance(layer, InTurn) or layer._joins or layer._waits
    return "fused" if fuses else "translated"


def test_it_names_each_class_once():
    assert sorted(name for name, _ in STATED) == sorted(public("escnn") | public("e2cnn"))


@pytest.mark.parametrize("peer", ["escnn", "e2cnn"])
def test_it_says_what_becomes_of_each(peer):
    found = {name: fate(kind) for name, kind in public(peer).items()}
    assert found == {name: stated for name, stated in STATED if name in found}
