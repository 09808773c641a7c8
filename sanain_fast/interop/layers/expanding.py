"""The dense weights of a peer's convolution or linear layer, made only when they are read.

The peers expand the parameters once, in `eval()`, and keep the result in buffers. That takes many
times the parameters' memory, and misses any later change, such as weight averaging makes. Here the
buffers stay empty, and only tell which entries a checkpoint has.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from sanain_fast._torch_private import in_forward_mode, version_of
from sanain_fast.fusion.guard import Notes
from sanain_fast.interop import peers
from sanain_fast.reference._tensors import is_plain
from sanain_fast.reference._tracing import is_tracing, untraced

EXPANDED = ("filter", "matrix", "expanded_bias")


def stores_expansion(layer: nn.Module) -> bool:
    """Tell a peer's convolution or linear layer from the rest. One on points stores no filter, and
    a layer that a user wrote from scratch looks after its own."""
    kinds = [k for k in type(layer).__mro__ if k.__module__.partition(".")[0] in peers.NAMES]
    return any("expand_parameters" in vars(k) for k in kinds) and hasattr(layer, "basisexpansion")


class _Expansion(NamedTuple):
    dense: Sequence[Tensor]
    marks: list[tuple[int, int]]  # the address and the version of each parameter, when it was made
    copies: list[Tensor]  # and their values


class _Kept(Notes):
    expansion: _Expansion | None = None


class Expanding(nn.Module):
    """Goes in front of the peer's class of a layer that `stores_expansion`."""

    weights: Tensor
    expand_parameters: Callable[[], Tensor | tuple[Tensor, Tensor | None]]

    def _drop_stored(self) -> None:
        self._kept = _Kept()
        self._buffers.update({name: None for name in EXPANDED if name in self._buffers})

    @property
    def filter(self) -> Tensor:
        return self._dense_weights()[0]

    matrix = filter

    @property
    def expanded_bias(self) -> Tensor | None:
        return None if len(self._learned()) == 1 else self._dense_weights()[1]

    def train(self, mode: bool = True) -> Self:
        """This takes the place of the peer's, which would expand."""
        self._kept.expansion = None
        names = ["filter" if hasattr(self, "kernel_size") else "matrix", "expanded_bias"]
        for name in names[: len(self._learned())]:
            if mode:
                self._buffers.pop(name, None)
            else:
                self._buffers.setdefault(name, None)
        return nn.Module.train(self, mode)

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        names = [name for name in EXPANDED if name in self._buffers]
        try:
            with self._plainly():
                self._buffers.update(zip(names, self._expand() if names else (), strict=False))
            super()._save_to_state_dict(destination, prefix, keep_vars)
        finally:
            self._buffers.update(dict.fromkeys(names))

    def export(self) -> nn.Module:
        with self._plainly():
            exported = super().export()  # type: ignore[misc]
        self._kept.expansion = None  # the export has its memory
        return exported

    def _dense_weights(self) -> Sequence[Tensor]:
        """Return the dense weights and, if there is one, the dense bias."""
        if self.training or torch.compiler.is_compiling() or in_forward_mode():
            return self._expand()
        parameters = self._learned()
        if not all(map(is_plain, parameters)):
            return self._expand()
        if is_tracing():  # the traced file should not expand at each call
            with self._plainly():
                return self._expand()
        if torch.is_grad_enabled() and any(each.requires_grad for each in parameters):
            return self._expand()
        # An edit through `.data` leaves no mark, and only the CPU can compare without a wait.
        if not self.weights.is_cpu:
            with self._plainly():
                return self._expand()
        kept, marks = self._kept.expansion, [(p.data_ptr(), version_of(p)) for p in parameters]
        pairs = zip(parameters, () if kept is None else kept.copies, strict=True)
        if kept is None or kept.marks != marks or any(not p.equal(c) for p, c in pairs):
            with self._plainly():
                copies = [each.detach().clone() for each in parameters]
                kept = self._kept.expansion = _Expansion(self._expand(), marks, copies)
        return kept.dense

    def _expand(self) -> Sequence[Tensor]:
        found = self.expand_parameters()
        return [found] if isinstance(found, Tensor) else [t for t in found if t is not None]

    def _learned(self) -> list[Tensor]:
        bias = getattr(self, "bias", None)
        return [self.weights] if bias is None else [self.weights, bias]

    @contextmanager
    def _plainly(self) -> Iterator[None]:
        """What is kept or saved must not depend on the modes of the call that makes it."""
        device = self.weights.device.type
        precise = torch.autocast("cpu" if device == "meta" else device, enabled=False)
        with untraced(), torch.inference_mode(False), torch.no_grad(), precise:
            yield
