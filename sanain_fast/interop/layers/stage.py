"""Layers that add one step to a pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from sanain_fast.interop import deferred
from sanain_fast.interop.basis.fields import scalars_name
from sanain_fast.interop.layers.layer import Layer
from sanain_fast.interop.passes import Pass
from sanain_fast.nn import planner


class Stage(Layer):
    _stage: int  # one of the planner's steps
    _overwrites = False  # whether the peer's layer changes its input

    def _prepare(self) -> None:
        self._scalar = scalars_name(self.in_type.gspace.dimensionality, 1)

    def _onto(self, work: Pass) -> Pass:
        """Add its step to a pass that it joins. One that changes the shape must then run it."""
        raise NotImplementedError

    def _follows(self, earlier: Sequence["Stage"]) -> bool:
        """Tell whether it joins the pass of these layers, at some size of input."""
        return True

    def _joins(self, work: Pass) -> bool:
        return work.step < self._stage and work.fields == self.in_type

    def _extended(self, work: Pass, options: Any = (), **changes: Any) -> Pass:
        options = {"field": self._scalar, **work.options, **dict(options)}
        return replace(work, step=self._stage, fields=self.out_type, options=options, **changes)

    def _steps(self) -> tuple[int, int] | None:
        return None if self._obstacle else (self._stage, self._stage)

    def _absorbs(self, input: Any, later: Sequence[Any]) -> bool:
        """On a private tensor the layers are called one by one, and find each other."""
        layer, before = later[-1], (self, *later)[-2]
        if not isinstance(layer, Stage) or layer.in_type != before.out_type or self._overwrites:
            return False
        if deferred.private(input) or not self._accepts(input):
            return False
        x = deferred.like(input)  # only a pool, which comes last, changes the size
        return self._gains(x) and layer._takes(x)

    def _run_with(self, input: Any, later: Sequence[Any]) -> Any:
        return (self, *later)[-1]._typed(self._run(deferred.read(input), later))

    def _run(self, x: Tensor, later: Sequence["Stage"] = ()) -> Tensor:
        work = Pass(x)
        for stage in (self, *later):
            work = stage._onto(work if stage._joins(work) else Pass(work.run()))
        return work.run()

    def _alone(self, input: Any) -> Any:
        """Run on a tensor that someone else may hold."""
        return super().forward(input)

    def forward(self, input: Any) -> Any:
        cell = deferred.private(input)
        if cell is None or not self._accepts(input):
            return self._alone(input)
        if not self._joins(cell.work) and not self._gains(cell.get()):
            return self._by_peer(input)
        sources, work = cell.inputs(), self._onto(cell.work)
        result = (cell if self._overwrites else deferred.Cell(work)).become(work, sources)
        if planner.has_hooks(self):  # a hook may take the layer's parameters away again
            result.get()
        return deferred.held(self._tensor_class, result, self.out_type)
