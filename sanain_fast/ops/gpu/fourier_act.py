"""`_fourier_act` on Triton."""

from typing import Any

from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.fourier_act import OP, FourierAct
from sanain_fast.ops.gpu import by_rows, support


def _call(spec: FourierAct) -> Any:
    own = spec.to_samples, spec.from_samples, spec.function
    return support.kernels("fourier_act").Call(by_rows.operands(spec), *own)


def _forward(spec: FourierAct) -> Tensor:
    fields = spec.x.shape[1] // spec.to_samples.shape[1]
    y = by_rows.empty_map(spec.x, fields * len(spec.from_samples))
    _call(spec).forward(y)
    return y


def _backward(spec: FourierAct, back: Backward) -> Gradients:
    maps = by_rows.room_for_gradients(spec, back, "x", "residual")
    learns = "scale" in back.needs or "shift" in back.needs
    sums = _call(spec).backward(by_rows.dense(back.grads[0]), *maps.values(), learns)
    return maps | {"scale": sums.scale, "shift": sums.shift}


OP.add(by_rows.route(FourierAct, _forward, _backward))
