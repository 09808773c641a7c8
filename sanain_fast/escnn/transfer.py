"""From a trained escnn model to its twin. escnn is not imported here: the model has done that."""

import copy
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from sanain_fast.escnn.nn import norms
from sanain_fast.escnn.nn.blockwise import GatedNonLinearity2, vector_size
from sanain_fast.escnn.nn.containers import BranchingModule, MultipleModule
from sanain_fast.escnn.nn.geometric_tensor import GeometricTensor
from sanain_fast.escnn.nn.module import Layer
from sanain_fast.escnn.nn.weighted import Weighted
from sanain_fast.interop import peers
from sanain_fast.interop.copying import copied

State = dict[str, Tensor]

_TOLERANCE = 2e-5  # of one layer's output, as a share of its norm


class _Mismatch(Exception):
    """Why a module cannot be matched."""


def transfer_weights(source: nn.Module, twin: nn.Module) -> None:
    """Fill `twin` so that it computes the same function as the escnn model `source`.

    The twin is the same model, built with `sanain_fast.escnn` in place of escnn. It takes the
    weights and the running statistics, those of torch's own layers too. Each steerable layer is
    then compared with the source's on noise.

    Raises:
        ValueError: names the first layer that cannot be matched. The twin is then unchanged.
    """
    for name, model in {"source": source, "twin": twin}.items():
        if not isinstance(model, nn.Module):
            raise TypeError(f"{name} must be a torch.nn.Module, got {type(model).__name__}")
    if not any(isinstance(module, Layer | GatedNonLinearity2) for module in twin.modules()):
        raise ValueError("twin holds no layer of sanain_fast.escnn. It is the second argument")
    with torch.no_grad():
        found = list(_states(source, twin, ""))
        for module, state in found:
            _fill(module, state)


def _fill(module: nn.Module, state: State) -> None:
    if isinstance(module, Layer) and not isinstance(module, MultipleModule):
        module.load_state_dict(module.state_dict() | state)
    else:
        for name, tensor in state.items():
            getattr(module, name).copy_(tensor)


def _is_ours(module: nn.Module) -> bool:
    return isinstance(module, Layer | BranchingModule | GatedNonLinearity2)


def _states(source: Any, twin: nn.Module, name: str) -> Iterator[tuple[nn.Module, State]]:
    """Yield each module of the twin with what it should hold."""
    inner = dict(twin._modules)
    if isinstance(twin, norms.InnerBatchNorm):
        del inner["batch_norm"]
    try:
        if _is_ours(twin):
            state = _layer_state(source, twin)
        else:
            state = _same_names(source, twin)
            _check_same("modules", source._modules, inner)
            _check_same("tensors", _own_tensors(source), state)
        if missing := [key for key in inner if key not in source._modules]:
            raise _Mismatch(f"the source has no module {missing[0]!r} in it")
    except _Mismatch as reason:
        where = f"the layer {name}" if name else "the model"
        raise ValueError(f"cannot match {where} ({type(twin).__name__}): {reason}") from None
    yield twin, state
    for key, child in inner.items():
        if child is not None:
            yield from _states(source._modules[key], child, f"{name}.{key}" if name else key)


def _own_tensors(module: nn.Module) -> State:
    tensors = chain(module._parameters.items(), module._buffers.items())
    return {name: tensor for name, tensor in tensors if tensor is not None}


def _check_same(what: str, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    given, wanted = ({name for name in each if each[name] is not None} for each in (theirs, ours))
    if given != wanted:
        raise _Mismatch(f"only one of the two holds the {what} {sorted(given ^ wanted)}")


def _same_names(source: nn.Module, twin: nn.Module, skipped: tuple[str, ...] = ()) -> State:
    given, state = _own_tensors(source), {}
    for name, tensor in _own_tensors(twin).items():
        if name not in skipped:
            if name not in given:
                raise _Mismatch(f"the source has no {name}")
            state[name] = _shaped(name, given[name], tensor)
    return state


def _shaped(name: str, given: Tensor, wanted: Tensor) -> Tensor:
    if given.shape != wanted.shape:
        raise _Mismatch(f"its {name} has shape {list(wanted.shape)}, not {list(given.shape)}")
    return given


def _layer_state(source: Any, twin: Any) -> State:
    kind = next(k for k in type(twin).__mro__ if k.__module__.startswith("sanain_fast.")).__name__
    ancestry = {(k.__module__.partition(".")[0], k.__name__): k for k in type(source).__mro__}
    if ("escnn", kind) not in ancestry:
        theirs = f"{type(source).__module__}.{type(source).__name__}"
        raise _Mismatch(f"the source has {theirs} there, and not escnn's {kind}")
    if not isinstance(twin, Layer):
        return _same_names(source, twin)
    for end in ("in_type", "out_type"):
        given, wanted = getattr(source, end), getattr(twin, end)
        if [field.size for field in given] != [field.size for field in wanted]:
            raise _Mismatch(f"its {end} is {wanted}, and the source's is {given}")
    if isinstance(twin, MultipleModule):
        return _same_names(source, twin)
    converted: State = {}
    if isinstance(twin, Weighted):
        converted = _conv_state(source, twin)
    elif isinstance(twin, norms.InnerBatchNorm):
        converted = _inner_norm_state(source, twin)
    elif isinstance(twin, norms.ScalingNorm):
        converted = _scaling_norm_state(source, twin)
    state = _same_names(source, twin, tuple(converted)) | converted
    _fill(filled := copy.deepcopy(twin), state)
    _compare(source, filled, ancestry["escnn", kind])
    return state


def _conv_state(source: Any, twin: Weighted) -> State:
    if (source.bias is None) != (twin.bias is None):
        raise _Mismatch("only one of the two has a bias")
    weight, bias = source.expand_parameters()
    form = twin.basisexpansion
    weight = _shaped("filter", weight, twin.expand_parameters()[0]).cpu().double()
    state = {"coefficients": form.nearest(weight)}
    if (error := _error(form.dense(state["coefficients"]).view_as(weight), weight)) > _TOLERANCE:
        raise _Mismatch(
            f"its basis misses the source's filter by {error:.0e}. The two differ in their spaces, "
            "fields or rings, or hold an irrep whose basis escnn finds numerically"
        )
    if bias is not None:
        state["bias"] = twin._invariants.of_channels(bias.cpu().double())
    return state


def _rows(keys: list[Any]) -> list[tuple[Any, int]]:
    """escnn keeps one array for all fields with the same key. Return each field's key and row."""
    seen: Counter[Any] = Counter()
    places = []
    for key in keys:
        places.append((key, seen[key]))
        seen[key] += 1
    return places


def _inner_norm_state(source: Any, twin: norms.InnerBatchNorm) -> State:
    places = _rows([f"batch_norm_[{field.size}]" for field in source.in_type])
    given = {key: _own_tensors(getattr(source, key)) for key, _ in places}
    first = given[places[0][0]]
    _check_same("tensors", first, _own_tensors(twin.batch_norm.norm))
    return {
        f"batch_norm.norm.{name}": (
            torch.stack([given[key][name][row] for key, row in places]) if tensor.ndim else tensor
        )
        for name, tensor in first.items()
    }


def _scaling_norm_state(source: Any, twin: norms.ScalingNorm) -> State:
    if source.affine != twin.affine:
        raise _Mismatch("only one of the two is affine")
    keys: list[Any] = [peers.escaped(field) for field in source.in_type]
    if isinstance(twin, norms.InducedNormBatchNorm):
        keys = [(field.size, vector_size(field, True)) for field in twin.in_type]
    elif isinstance(twin, norms.NormBatchNorm):
        keys = [field.size for field in source.in_type]
    counts, state = Counter(keys), {}
    for name in _own_tensors(twin).keys() & {"weight", "bias", "running_mean", "running_var"}:
        rows = []
        for field, (key, row) in zip(twin.in_type, _rows(keys), strict=True):
            if (stored := getattr(source, f"{key}_{name}", None)) is None:
                continue  # it has no trivial irrep
            values = stored.reshape(counts[key], -1)[row]
            if isinstance(twin, norms.IIDBatchNorm) and name in ("bias", "running_mean"):
                if name == "bias":
                    values = getattr(source, f"{key}_change_of_basis") @ values
                values = values.new_tensor(field._invariants) @ values
            rows.append(values)
        state[name] = _shaped(name, torch.cat(rows), getattr(twin, name))
    return state


def _error(found: Tensor, wanted: Tensor) -> float:
    gap = (found.double() - wanted.double()).norm()
    return float(gap / wanted.double().norm()) if gap else 0.0


def _compare(source: Any, twin: Layer, kind: Any) -> None:
    """Run both as the layers that they derive from, in `eval()`, on a CPU and in float32."""
    theirs = copied(source).train().cpu().float().eval()
    shape = 2, twin.in_type.size, *[twin._trial_size()] * twin._ndim
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    wanted = kind.forward(theirs, theirs.in_type(x.clone())).tensor
    found = Layer.forward(twin.cpu().float().eval(), GeometricTensor(x, twin.in_type)).tensor
    if found.shape != wanted.shape:
        raise _Mismatch(f"it gives shape {list(found.shape)}, and the source {list(wanted.shape)}")
    if not (error := _error(found, wanted)) <= _TOLERANCE:
        raise _Mismatch(f"its output is off by {error:.0e}, so the two have different arguments")
