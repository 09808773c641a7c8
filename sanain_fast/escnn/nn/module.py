"""The base of all layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast.escnn._lacking import lacks
from sanain_fast.escnn.group import GroupElement
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.geometric_tensor import GeometricTensor, check
from sanain_fast.escnn.nn.scopes import Mark
from sanain_fast.fusion import held
from sanain_fast.fusion.deferred import Deferring

Shape = tuple[int, ...]


class EquivariantModule(nn.Module):
    """A module that takes a `GeometricTensor` of its `in_type`, and gives one of its `out_type`."""

    _escnn_layers = Mark(nn.Module)

    def __init__(self) -> None:
        super().__init__()
        self.in_type: Any = None
        self.out_type: Any = None

    def evaluate_output_shape(self, input_shape: Sequence[int]) -> Shape:
        raise NotImplementedError(f"{type(self).__name__} does not define evaluate_output_shape")

    def export(self) -> nn.Module:
        """Switch to `eval()`, and return the same function as torch's layers on plain tensors."""
        raise lacks(f"export() for {type(self).__name__}, which is not one of torch's layers")

    def _trial_size(self) -> int:
        """Return a size of input that the module takes. An odd one keeps strides symmetric."""
        return 17

    def check_equivariance(
        self, atol: float = 1e-5, rtol: float = 1e-4
    ) -> list[tuple[GroupElement, float]]:
        """Return the largest error for each element that keeps the grid, or raise `AssertionError`.

        The module runs in `eval()`, on noise. `rtol` is a share of the largest output.
        """
        space, like = self.out_type.gspace, next(self.parameters(), torch.empty(0))
        shape = 2, self.in_type.size, *[self._trial_size()] * space.dimensionality
        x, modes = torch.randn(shape).to(like), {each: each.training for each in self.modules()}
        ours, errors = self.in_type, []
        for id in space._ids[len(ours.gspace._ids) :]:  # the module restricts the group
            ours = ours.restrict(id)
        try:
            y = self.eval()(self.in_type(x.clone()))
            for element in space.testing_elements:
                motion = space._moves(element._motion[None])
                if not space.dimensionality or np.allclose(motion, motion.round()):
                    found = self(self.in_type(ours.transform(x, element)))
                    errors.append(
                        (element, (found - y.transform(element)).tensor.abs().max().item())
                    )
        finally:
            for each, training in modes.items():  # parents come first
                each.train(training)
        element, worst = max(errors, key=lambda error: error[1])
        if not worst <= atol + rtol * y.tensor.abs().max():
            raise AssertionError(f"{type(self).__name__} is off by {worst:.2g} under {element}")
        return errors


class Layer(Deferring, EquivariantModule):
    """One of this package's layers. It says what it does as `_steps`, or else does it in `_run`."""

    in_type: FieldType
    out_type: FieldType
    _dimensions: tuple[int, ...] = (0, 2, 3)  # of the spaces that it takes
    _needs = ""  # what escnn calls the operations that each field must support

    def __init__(self, in_type: FieldType, out_type: FieldType | None = None) -> None:
        super().__init__()
        self.in_type = checked_type("in_type", in_type)
        self.out_type = checked_type("out_type", in_type if out_type is None else out_type)
        self.space = in_type.gspace
        self._ndim = in_type.gspace.dimensionality
        if self._ndim not in self._dimensions:
            wanted = " or ".join(map(str, self._dimensions))
            raise ValueError(f"{type(self).__name__} needs {wanted} spatial axes, got {self.space}")
        if self._needs:
            require(self, in_type, self._needs)
        self._allow_waiting(GeometricTensor)

    def _run(self, x: Tensor) -> Tensor:
        """Return the result in new memory."""
        raise NotImplementedError

    def _overwrite(self, x: Tensor) -> Tensor:
        """The same in the input's memory, for a layer that `_overwrites`."""
        raise NotImplementedError

    def _can_follow(self, x: Tensor) -> bool:
        """A user's subclass may have a `forward` of its own, which must then be called."""
        return type(self).forward is Layer.forward and self._fits(x.shape)

    def _takes_steps(self, input: Any) -> bool:
        check(input, self.in_type)
        return self._can_follow(held.like(input))

    def _eagerly(self, input: Any) -> Any:
        check(input, self.in_type)
        steps = self._steps()
        if steps is None or not self._fits(input.shape):
            return self._wrapped(self._run(held.read(input)))
        if (self._overwrites or not steps) and held.private(input) is None:
            x = input.tensor  # which others may hold too
            return GeometricTensor(self._overwrite(x) if steps else x, self.out_type)
        return self._by_steps(input, steps)

    def _output_size(self, size: Sequence[int]) -> Sequence[int]:
        return size

    def evaluate_output_shape(self, input_shape: Sequence[int]) -> Shape:
        return input_shape[0], self.out_type.size, *self._output_size(input_shape[2:])

    def _plain(self) -> nn.Module:
        """Return what `export` gives."""
        return super().export()

    def export(self) -> nn.Module:
        with torch.no_grad():
            return self.eval()._plain().eval()

    def extra_repr(self) -> str:
        same = self.in_type == self.out_type
        return f"{self.in_type}" if same else f"{self.in_type}, {self.out_type}"


def checked_type(name: str, value: object) -> FieldType:
    if not isinstance(value, FieldType):
        raise TypeError(f"{name} must be a sanain_fast.escnn.nn.FieldType, got {value!r}")
    return value


def require(layer: Layer, fields: FieldType, support: str) -> None:
    """Raise unless every field allows what escnn calls `support`, such as "pointwise"."""
    for field in set(fields):
        if not any(name.startswith(support) for name in field.supported_nonlinearities):
            raise ValueError(
                f"{type(layer).__name__} is not equivariant on {field.name} fields of "
                f"{fields.gspace}, which do not support {support!r} operations"
            )
