"""Keeps the dense weights that a peer's layer stores in `eval()` true to its parameters.

The peers expand the parameters once, in `eval()`, and then read the result from buffers. So they
miss any later change, such as weight averaging makes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from sanain_fast.reference._tensors import is_plain
from sanain_fast.reference._tracing import is_tracing, untraced


def stores_expansion(layer: nn.Module) -> bool:
    """Tell a peer's convolution or linear layer from the rest. One on points stores no filter."""
    return hasattr(layer, "expand_parameters") and hasattr(layer, "basisexpansion")


class Expanding(nn.Module):
    """Goes in front of the class of a layer that `stores_expansion`."""

    weights: Tensor
    expand_parameters: Any
    _expanded_from: Sequence[Tensor] = ()  # copies of the parameters, as they were last expanded
    _expanded_marks: Sequence[tuple[int, int]] = ()  # `_marks` at that time

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.training or self._can_use_stored():
            return super().forward(*args, **kwargs)
        stored = self._stored()
        self._buffers.update(zip(stored, self._expand(), strict=False))
        try:
            return super().forward(*args, **kwargs)
        finally:
            self._buffers.update(stored)

    def train(self, mode: bool = True) -> Self:
        expands = self.training and not mode
        with self._storing():
            super().train(mode)
            if expands:
                self._note_parameters()
        return self

    def export(self) -> nn.Module:
        self.eval()._store()
        return super().export()  # type: ignore[misc]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not self.training and self._has_real_parameters():
            self._store()
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _expanded(self) -> Sequence[Tensor]:
        """Return the dense weights and, if there is one, the dense bias."""
        if not self.training and self._can_use_stored():
            return list(self._stored().values())
        return self._expand()

    def _expand(self) -> Sequence[Tensor]:
        found = self.expand_parameters()
        return [found] if isinstance(found, Tensor) else [t for t in found if t is not None]

    def _learned(self) -> list[Tensor]:
        bias = getattr(self, "bias", None)
        return [self.weights] if bias is None else [self.weights, bias]

    def _stored(self) -> dict[str, Tensor]:
        names = "filter", "matrix", "expanded_bias"
        return {name: found for name in names if (found := self._buffers.get(name)) is not None}

    def _has_real_parameters(self) -> bool:
        if torch.compiler.is_compiling() or forward_ad._current_level >= 0:
            return False
        return all(map(is_plain, self._learned()))

    def _can_use_stored(self) -> bool:
        """Tell whether the buffers can serve this call, and if so bring them up to date."""
        if not self._has_real_parameters():
            return False
        if is_tracing():  # the traced file should not expand at each call
            self._store()
            return True
        parameters = self._learned()
        if torch.is_grad_enabled() and any(each.requires_grad for each in parameters):
            return False
        # An edit through `.data` leaves no mark. Only the CPU can compare values without a wait.
        pairs = zip(parameters, self._expanded_from, strict=True)
        edited = (now.is_cpu and not now.equal(then) for now, then in pairs)
        if self._marks() != self._expanded_marks or any(edited):
            self._store()
        return True

    def _marks(self) -> list[tuple[int, int]]:
        """Return the address and the version of each parameter and of each stored tensor."""
        tensors = *self._learned(), *self._stored().values()
        return [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors]

    def _store(self) -> None:
        """The buffers stay the same objects, for a tracer. Their memory is new, since an earlier
        `export()` or `state_dict()` shares the old."""
        with self._storing():
            for buffer, fresh in zip(self._stored().values(), self._expand(), strict=True):
                buffer.data = fresh
            self._note_parameters()

    def _note_parameters(self) -> None:
        self._expanded_from = [each.detach().clone() for each in self._learned()]
        self._expanded_marks = self._marks()

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """What is stored must not depend on the modes of the call that happens to store it."""
        device = self._learned()[0].device.type
        precise = torch.autocast("cpu" if device == "meta" else device, enabled=False)
        with untraced(), torch.inference_mode(False), torch.no_grad(), precise:
            yield
