"""The public interface as plain data, and the ways in which a later one can break it."""

import argparse
import inspect
from contextlib import suppress
from dataclasses import fields
from importlib import import_module
from unittest import mock

import torch

import sanain_fast as sf
from sanain_fast import cli, escnn, evaluation, models, nn
from sanain_fast.runs.settings import Settings
from tests.promises.results import BACKBONES, LAYERS, MODULES, WRAPPERS

PACKAGES = ("sanain_fast", "sanain_fast.nn", "sanain_fast.models", "sanain_fast.evaluation")
PACKAGES += tuple(f"sanain_fast.escnn{n}" for n in ("", ".nn", ".nn.init", ".gspaces", ".group"))
OPS = ("warp_copies", "steerable_conv", "warp_conv", "field_norm_act", "copy_moments")
OPS += ("unwarp_moments", "upsample")


def _spelled(default):
    """A function's `repr` holds its address."""
    return default.__name__ if inspect.isroutine(default) else repr(default)


def parameters(function):
    """Spell out a signature, as in ["x", "target=None", "*", "eps=None"]."""
    found = []
    for name, p in inspect.signature(function).parameters.items():
        if p.kind is p.KEYWORD_ONLY and "*" not in found:
            found.append("*")
        if not name.startswith("_") and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            found.append(name if p.default is p.empty else f"{name}={_spelled(p.default)}")
    return found


def _exported():
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            yield f"{package.__name__}.{name}", getattr(package, name)


def _objects():
    """One object of each class that a user builds or is handed."""
    field, x, target = nn.FieldType("C4", 1), torch.ones(1, 1, 4, 4), torch.tensor([0])
    linear = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2))
    scores = evaluation.retrieval_scores([0], [0], [1.0])
    space = escnn.gspaces.rot2dOnR2(4)
    typed = escnn.nn.FieldType(space, [space.regular_repr])
    return {
        "FieldType": field,
        "SteerableConv": nn.SteerableConv(field, field, 1),
        "FieldBatchNorm": nn.FieldBatchNorm(field),
        "FieldActivation": nn.FieldActivation(field),
        "Downsample": nn.Downsample(field),
        "InvariantPool": nn.InvariantPool(field),
        **{name: build() for name, (build, _) in LAYERS.items()},
        "FieldDropout": nn.FieldDropout(field),
        "LogSpectrum": nn.LogSpectrum(),
        "FourierMellin": nn.FourierMellin(),
        "SANAIN": sf.SANAIN(linear),
        "SANAIN's output": sf.SANAIN(linear)(x, target),
        "Augerino": models.Augerino(linear),
        "Augerino's output": models.Augerino(linear)(x, target),
        "Lila": models.Lila(linear, 1),
        "Lila's output": models.Lila(linear, 1)(x, target),
        "EarlyFusion": models.EarlyFusion(linear),
        "LateFusion": models.LateFusion(linear, linear),
        "summary's result": models.summary(linear, (1, 4, 4)),
        "invariance_errors' result": evaluation.invariance_errors(linear, x, 1),
        "retrieval_scores' result": scores,
        "retrieval_scores' averages": scores.micro,
        "escnn's GSpace": space,
        "escnn's Group": space.fibergroup,
        "escnn's GroupElement": space.fibergroup.identity,
        "escnn's Representation": space.regular_repr,
        "escnn's FieldType": typed,
        "escnn's GeometricTensor": typed(torch.ones(1, 4, 4, 4)),
        "escnn's R2Conv": escnn.nn.R2Conv(typed, typed, 1),
        "escnn's InnerBatchNorm": escnn.nn.InnerBatchNorm(typed),
        "escnn's SequentialModule": escnn.nn.SequentialModule(escnn.nn.ReLU(typed)),
    }


def _members(value):
    inherited = {*dir(torch.nn.Module())} - {"forward"}
    if not isinstance(value, torch.nn.Module):
        inherited = dir(tuple if isinstance(value, tuple) else object)
    names = {*dir(value)} - {*inherited}
    return sorted(name for name in names if not name.startswith("_"))


def _schema(op):
    schema, found = getattr(torch.ops.sanain_fast, op).default._schema, []
    for a in schema.arguments:
        if a.kwarg_only and "*" not in found:
            found.append("*")
        found.append(f"{a.type} {a.name}" + f"={a.default_value!r}" * a.has_default_value())
    return found, [str(result.type) for result in schema.returns]


def _commands():
    spy = mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit
    )
    with spy as parse, suppress(SystemExit):
        cli.main([])
    parser = parse.call_args.args[0]
    yield "sanain-fast", parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from action.choices.items()


def _flags():
    """A positional argument is named by its place, as in "eval 1"."""
    for command, parser in _commands():
        places = iter(range(1, len(parser._actions) + 1))
        for action in parser._actions:
            facts = {
                "nargs": action.nargs,
                "choices": action.choices and list(action.choices),
                "default": action.default,
                "required": action.required,
            }
            for name in action.option_strings or [next(places)]:
                yield f"{command} {name}", facts


def _states():
    for name, (build, _) in (BACKBONES | MODULES | LAYERS | WRAPPERS).items():
        state = build().state_dict()
        yield name, [f"{key} {list(value.shape)}" for key, value in state.items()]


def describe():
    exported, objects = dict(_exported()), _objects()
    members = {name: _members(value) for name, value in objects.items()}
    signatures = {name: parameters(value) for name, value in exported.items() if callable(value)}
    for name, value in objects.items():
        for member in members[name]:
            if inspect.ismethod(method := getattr(value, member)):
                signatures[f"{name}.{member}"] = parameters(method)
    results = {name: list(x._fields) for name, x in objects.items() if isinstance(x, tuple)}
    for op in OPS:
        name = f"torch.ops.sanain_fast.{op}"
        signatures[name], results[name] = _schema(op)
    return {
        "names": {package: list(import_module(package).__all__) for package in PACKAGES} | members,
        "signatures": signatures,
        "tuples": results,
        "flags": dict(_flags()),
        "settings": {setting.name: repr(setting.default) for setting in fields(Settings)},
        "states": dict(_states()),
    }


def _lost_names(old, new):
    return [f"{name} is gone" for name in old if name not in new]


def _by_name(signature):
    """Return each parameter's place, None if it is keyword-only, and its default, "" if none."""
    star = signature.index("*") if "*" in signature else len(signature)
    return {
        text.partition("=")[0]: (place if place < star else None, text.partition("=")[2])
        for place, text in enumerate(signature)
        if text != "*"
    }


def _broken_calls(old, new):
    old, new = _by_name(old), _by_name(new)
    yield from _lost_names(old, new)
    for name, (place, default) in new.items():
        old_place, old_default = old.get(name, (None, None))
        if old_default is None and not default:
            yield f"{name} is new and required"
        if old_place not in (None, place):
            yield f"{name} has moved"
        if old_default and default != old_default:
            yield f"{name} had the default {old_default}"


def _broken_flag(old, new):
    wider = {None: ("?", "+", "*"), "+": ("*",)}.get(old["nargs"], ())
    if new["nargs"] not in (old["nargs"], *wider):
        yield "it takes another number of values"
    if new["choices"]:
        yield from _lost_names(old["choices"] or ["the free choice"], new["choices"])
    if old["default"] not in (None, False, new["default"]):
        yield f"it had the default {old['default']}"
    if new["required"] and not old["required"]:
        yield "it is now required"


def _changes(old, new):
    """Even an addition breaks the unpacking of a tuple, or the loading of a checkpoint."""
    yield from _lost_names(old, new)
    yield from (f"{name} is new" for name in new if name not in old)
    if old != new and set(old) == set(new):
        yield "the order or the count has changed"


def _changed_default(old, new):
    """A run folder that predates a setting gets its default, which must keep its meaning."""
    return [] if new == old else [f"it had the default {old}"]


RULES = {
    "names": _lost_names,
    "signatures": _broken_calls,
    "tuples": _changes,
    "flags": _broken_flag,
    "settings": _changed_default,
    "states": _changes,
}


def breaks(section, old, new):
    """List what worked with the `old` entries of a section, and fails with the `new` ones."""
    found = _lost_names(old, new)
    for name in new:
        if name in old:
            found += [f"{name}: {fault}" for fault in RULES[section](old[name], new[name])]
        elif section == "flags" and new[name]["required"] and f"{name.split()[0]} -h" in old:
            found.append(f"{name} is new and required")
    return found
