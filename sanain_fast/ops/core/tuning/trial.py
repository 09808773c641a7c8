"""A call like a given one, on random values, to run on any route and compare with the reference."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic

import torch
from torch import Tensor

from sanain_fast.ops.core.route import AnySpec
from sanain_fast.ops.core.spec import listed
from sanain_fast.reference._tensors import is_plain, wide

# Relative RMS error, as (results, gradients). Both sides are rounded here, and a ReLU that
# flips moves a gradient far more than a result. These tell a wrong kernel from a right one.
_TOLERANCE = {
    torch.float64: (1e-9, 1e-7),
    torch.float32: (2e-4, 3e-3),
    torch.float16: (5e-3, 1.5e-2),
    torch.bfloat16: (3e-2, 6e-2),
}
RUNS = 2  # a race may spare one
_ELEMENT_SLACK = 4  # one element may be off by this many tolerances, of its size plus the RMS
_FLIPS = 64, 1e-5  # at kinks, how many of a gradient's elements may be further off, or what share
_CHUNK = 2**22  # elements compared at a time

Run = Callable[[Any], Any]
Values = dict[str, Tensor]  # results and gradients, by a name for messages


def tf32() -> tuple[bool, bool]:
    cudnn: Any = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32", torch.backends.cuda.matmul.fp32_precision == "tf32"


def _known(size: Any) -> int:
    """Return a tracer's symbolic size as it is in the example, without fixing it there."""
    return int(size.node.hint) if isinstance(size, torch.SymInt) else size


def _empty_as(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a dense tensor whose axes lie in memory in the order of those of `tensor`."""
    order = sorted(range(tensor.ndim), key=lambda axis: -_known(tensor.stride(axis)))
    return torch.empty_permuted(shape, order, dtype=tensor.dtype, device=tensor.device)


class Trial(Generic[AnySpec]):
    """Has the call's options, layouts and wanted gradients, and at most `batch` of its samples.

    The call's own values would prove little: a norm starts with ones, and some layers with zeros.
    """

    def __init__(self, spec: AnySpec, batch: int | None = None, seed: int = 0) -> None:
        self.random = torch.Generator(spec.x.device).manual_seed(seed)
        leaves: dict[str, Any] = {name: self._leaf(spec, name, batch) for name in spec.tensors()}
        self.spec = replace(spec, **leaves)
        self.seeds: dict[int, Tensor] = {}

    def _leaf(self, spec: AnySpec, name: str, batch: int | None) -> Tensor:
        given, axis = getattr(spec, name), spec.batch_axes.get(name)
        shape = list(map(_known, given.shape))
        if axis is not None and batch is not None:
            shape[axis] = min(shape[axis], batch)
        leaf = _empty_as(given, shape)
        if not leaf.is_floating_point():
            return leaf.copy_(given[*map(slice, shape)]) if is_plain(given) else leaf.zero_()
        if name in spec.positive:
            # Few values, since a warp's gradient to σ jumps wherever it reads a whole position.
            leaf.random_(4, generator=self.random).sub_(1.5).mul_(0.31).exp_()
        else:
            fan_in = leaf.shape[1:].numel() if axis is None else 1
            leaf.normal_(std=fan_in**-0.5, generator=self.random)
        return leaf.requires_grad_(given.requires_grad and torch.is_grad_enabled())

    def run(self, function: Run) -> Values:
        """Return the results, and the gradients of the same random sum of them each time."""
        outputs = listed(function(self.spec))
        found, live = {}, {}
        for index, y in enumerate(outputs):
            if index not in self.seeds:
                self.seeds[index] = torch.empty_like(y).normal_(generator=self.random)
            found[f"result {index}"] = y.detach()
            if y.requires_grad and y.numel():
                live[y] = self.seeds[index]
        if live:
            leaves = {name: t for name, t in self.spec.tensors().items() if t.requires_grad}
            operands = list(live), list(leaves.values()), list(live.values())
            with warnings.catch_warnings():  # autograd's thread may meet the GPU first in cuBLAS
                warnings.filterwarnings("ignore", "Attempting to run cuBLAS, but there was no")
                grads = torch.autograd.grad(*operands, materialize_grads=True)
            found |= {f"the gradient to {n}": grad for n, grad in zip(leaves, grads, strict=True)}
        return found

    def run_between_layers(self, function: Run) -> list[tuple[int, ...]]:
        """Run it as between layers that use the layout of the first function to have run.

        Its gradients arrive in that layout, and results in another are copied to it. Return the
        results' own strides.
        """
        found = self.run(function)
        for index, seed in self.seeds.items():
            if (result := found[f"result {index}"]).stride() != seed.stride():
                torch.empty_like(seed).copy_(result)
        return [found[f"result {index}"].stride() for index in self.seeds]

    def expected(self, reference: Run) -> Values:
        """Run the reference, even where torch would refuse its backward as nondeterministic."""
        mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode(0)
        try:
            return self.run(reference)
        finally:
            torch.set_deterministic_debug_mode(mode)

    def disagreement(self, function: Run, expected: Values) -> str | None:
        """Run `function` twice. Say how it departs from the reference, or return None."""
        strays: dict[str, int] = {}
        for _ in range(RUNS):
            found = self.run(function)
            try:
                for name, wanted in expected.items():
                    fault, count = self._compare(name, found.get(name), wanted)
                    if fault is None and strays.setdefault(name, count) != count:
                        fault = "differs between two runs"
                    if fault:
                        return f"{name} {fault}"
            finally:
                self._spoil(found)
        return None

    def _spoil(self, found: Values) -> None:
        """The next kernel will get this memory, and must not find the answer already in it."""
        ours = (*self.spec.tensors().values(), *self.seeds.values())
        kept = {tensor.untyped_storage().data_ptr() for tensor in ours}
        while found:
            _, tensor = found.popitem()
            if tensor.untyped_storage().data_ptr() not in kept:
                tensor.detach().fill_(torch.nan)

    def _compare(self, name: str, actual: Tensor | None, wanted: Tensor) -> tuple[str | None, int]:
        """Return the fault, if any, and how many elements are far off."""
        if actual is None or (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
            return "has the wrong shape or dtype", 0
        x, is_gradient, count = self.spec.x, not name.startswith("result"), wanted.numel()
        if not count:
            return None, 0
        rounded = x.dtype == torch.float32 and x.is_cuda and any(tf32())
        tolerance = _TOLERANCE[torch.float16 if rounded else x.dtype][is_gradient]
        precise = wide(wanted.dtype)
        size = max(float(torch.linalg.vector_norm(wanted, dtype=precise)), 1e-30)
        rms, squares, strays = size / count**0.5, 0.0, 0
        actual, wanted = torch.atleast_1d(actual, wanted)
        step = max(1, _CHUNK * len(wanted) // count)
        for ours, true in zip(actual.split(step), wanted.split(step), strict=True):
            error = (ours.to(precise) - true).abs_()
            squares += float(torch.linalg.vector_norm(error)) ** 2
            strays += int((error > _ELEMENT_SLACK * tolerance * (true.abs() + rms)).sum())
        if not squares**0.5 <= tolerance * size:
            return f"is off by {squares**0.5 / size:.1e} of its size", strays
        flips = max(_FLIPS[0], _FLIPS[1] * count) if is_gradient and self.spec.has_kinks else 0
        return f"is wrong in {strays} of {count} elements" if strays > flips else None, strays
