"""How an op is registered with torch.

It is a composite: it checks its arguments, chooses a route and runs it. The reference is then
ordinary PyTorch to autograd and to tracers.
"""

from typing import Any, Generic

import torch
from torch import Tensor

from sanain_fast.ops.core.dispatch import choose
from sanain_fast.ops.core.route import REFERENCE, AnySpec, Route
from sanain_fast.reference._tracing import is_exporting_onnx, untraced

LIBRARY = torch.library.Library("sanain_fast", "DEF")
OPS: dict[str, "Op[Any]"] = {}


class Op(Generic[AnySpec]):
    """The op at `torch.ops.sanain_fast` whose calls `spec` describes."""

    def __init__(self, spec: type[AnySpec]) -> None:
        self.spec = spec
        self.routes: list[Route[AnySpec]] = [REFERENCE]
        LIBRARY.define(f"{spec.op}({spec.parameters}) -> {spec.returns}")
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
            LIBRARY.impl(spec.op, self._call, key)
        self.overload = getattr(torch.ops.sanain_fast, spec.op).default
        OPS[spec.op] = self

    def add(self, route: Route[AnySpec]) -> None:
        self.routes.append(route)
        self.routes.sort(key=lambda each: (each.rank, each.title))

    def choose(self, spec: AnySpec) -> Route[AnySpec]:
        return choose(self.routes, spec)

    def call(self, *args: Any) -> Any:
        """Call the op. ONNX knows only torch's operators, so its exporters get the reference."""
        if not is_exporting_onnx():
            return self.overload(*args)
        with untraced():
            spec = self.spec.parse(*args)
            spec.check()
        return spec.reference()

    def _call(self, x: Tensor, *rest: Any) -> Any:
        device = x.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            if self.spec.autocast and x.is_floating_point() and x.dtype != torch.float64:
                x = x.to(torch.get_autocast_dtype(device))
            with torch.autocast(device, enabled=False):
                return self._call(x, *rest)
        spec = self.spec.parse(x, *rest)
        spec.check()
        return self.choose(spec).run(spec)
