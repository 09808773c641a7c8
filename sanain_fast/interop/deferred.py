"""Fusion inside a user's own `forward`, whose order of layers is known only as it runs.

While such a `forward` runs, our layers give out `Held` tensors. A norm or an activation does not
compute one. It notes a `Pass`, which the next layer or a sum can extend, and which runs when
something needs the numbers, or else when the `forward` returns.

That is safe only while nothing can overwrite what a pass will read. So a layer waits only on a
private tensor: one of ours whose `.tensor` nobody has read. We never overwrite those, and reading
`.tensor` first runs the passes that wait on it.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import ref

import torch
from torch import Tensor
from torch.autograd import forward_ad

from sanain_fast.interop.layout import Layout
from sanain_fast.interop.passes import NormCall, Pass
from sanain_fast.reference._tracing import is_tracing


def _mode() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled()


def _is_checkpointed() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


class Cell:
    """A tensor, or the pass that will give it. Tensors that the peer would alias share a cell."""

    def __init__(self, work: Pass, exposed: bool = False) -> None:
        self.work = work
        self.exposed = exposed
        self.mode = _mode()
        self.sources: Sequence[Cell] = ()  # whose tensors the pass reads
        self.readers: list[ref[Cell]] = []

    def become(self, work: Pass, sources: Sequence["Cell"]) -> "Cell":
        """Stand for another pass from now on. Those that read the old tensor keep that."""
        self.work, self.readers = work, []
        self.sources = () if work.is_done else [cell for cell in sources if cell is not self]
        for cell in self.sources:
            cell.readers.append(ref(self))
        if not work.is_done:
            _OPEN.cells.append(ref(self))
        if work.norm is not None and work.norm.uncounted and work.norm.keeps is None:
            work.norm.keeps = self
            _OPEN.norms.append(work.norm)
        return self

    def inputs(self) -> Sequence["Cell"]:
        """Return the cells that a pass reads if it extends this one's."""
        return [self] if self.work.is_done else self.sources

    def get(self) -> Tensor:
        if not self.work.is_done:
            with ExitStack() as as_noted:
                if self.mode != _mode():
                    as_noted.enter_context(torch.inference_mode(self.mode[1]))
                    as_noted.enter_context(torch.set_grad_enabled(self.mode[0]))
                if _is_checkpointed():  # a recomputation will find it done
                    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t)
                    as_noted.enter_context(hooks)
                self.work, self.sources = Pass(self.work.run()), ()
        return self.work.x

    def expose(self) -> Tensor:
        _settle(self.readers)
        self.exposed, self.readers = True, []
        return self.get()


def _settle(cells: Sequence[ref[Cell]]) -> None:
    """The newest come first. They may be all that keeps older ones, which then need not run."""
    for alive in reversed(cells):
        if (cell := alive()) is not None:
            cell.get()


class Held:
    """Goes in front of a peer's `GeometricTensor`."""

    type: Any
    _cell: Cell
    _plain: Any

    @property
    def tensor(self) -> Tensor:
        return self._cell.expose()

    @tensor.setter
    def tensor(self, value: Tensor) -> None:
        self._cell = Cell(Pass(value), exposed=True)

    @property
    def shape(self) -> torch.Size:
        return self._cell.work.x.shape  # no pass that waits changes it

    def size(self) -> torch.Size:
        return self.shape

    def __add__(self, other: Any) -> Any:
        if (total := _sum(self, other)) is None:
            return self._plain.__add__(self, other)
        return held(self._plain, Cell(total[0]).become(*total), self.type)

    def __iadd__(self, other: Any) -> Any:
        if (total := _sum(self, other)) is None:
            return self._plain.__iadd__(self, other)
        self._cell.become(*total)
        return self

    def _release(self) -> None:
        """Become the peer's own class."""
        tensor = self.tensor
        del self._cell
        self.__class__ = self._plain
        self.tensor = tensor


def _sum(left: Held, right: Any) -> tuple[Pass, Sequence[Cell]] | None:
    first, second = private(left), private(right)
    if first is None or second is None or left.type != right.type:
        return None
    if (first.work.x.shape, first.work.x.dtype) != (second.work.x.shape, second.work.x.dtype):
        return None
    for main, other in ((first, second), (second, first)):
        if main.work.takes_residual and main is not other:
            return replace(main.work, residual=other.get()), [*main.sources, other]
    return Pass(first.get() + second.get()), ()


class _Open(threading.local):
    """What the running `forward`s of one thread have given out."""

    def __init__(self) -> None:
        self.depth = 0
        self.cells: list[ref[Cell]] = []
        self.norms: list[NormCall] = []
        self.tensors: list[ref[Held]] = []


_OPEN = _Open()


def is_open() -> bool:
    return not torch.compiler.is_compiling() and _OPEN.depth > 0


def _may_wait() -> bool:
    """Tracers, transforms and checkpoints must see each layer's work within its own call."""
    if not is_open() or is_tracing() or _is_checkpointed():
        return False
    return not torch._C._are_functorch_transforms_active() and forward_ad._current_level < 0


@contextmanager
def scope() -> Iterator[None]:
    """Let passes wait in this block, and no longer."""
    state = _OPEN
    cells, norms = len(state.cells), len(state.norms)
    state.depth += 1
    try:
        yield
        _settle(state.cells[cells:])
        for alive in state.tensors if state.depth == 1 else ():
            if (tensor := alive()) is not None:
                tensor._release()
    finally:
        state.depth -= 1
        del state.cells[cells:], state.norms[norms:]
        if not state.depth:
            state.tensors.clear()


def finish_calls(layout: Layout[int]) -> None:
    """Run the waiting calls of the norm with this layout, before it moves its statistics again."""
    for alive in reversed(_OPEN.cells) if is_open() else ():
        if (cell := alive()) and cell.work.norm is not None and cell.work.norm.layout is layout:
            cell.get()


@cache
def _held_class(plain: type) -> Any:
    return type(plain.__name__, (Held, plain), {"_plain": plain})


def held(plain: type, cell: Cell, fields: Any) -> Any:
    tensor = object.__new__(_held_class(plain))
    vars(tensor).update(_cell=cell, type=fields, coords=None)
    _OPEN.tensors.append(ref(tensor))
    return tensor


def typed(plain: type, y: Tensor, fields: Any) -> Any:
    """Wrap a result to which nothing else refers."""
    return held(plain, Cell(Pass(y)), fields) if _may_wait() else plain(y, fields)


def private(input: Any) -> Cell | None:
    """Return the cell of a tensor on which a pass may wait."""
    if isinstance(input, Held) and not input._cell.exposed and _may_wait():
        return input._cell if input._cell.mode == _mode() else None
    return None


def waiting(input: Any) -> Pass | None:
    cell = private(input)
    return None if cell is None or cell.work.is_done else cell.work


def read(input: Any) -> Tensor:
    """Return the numbers, for a layer of ours that neither keeps nor changes them."""
    return input._cell.get() if isinstance(input, Held) else input.tensor


def like(input: Any) -> Tensor:
    """Return a tensor of the same shape, type and device."""
    return input._cell.work.x if isinstance(input, Held) else input.tensor
