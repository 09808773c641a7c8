"""Loading a `state_dict` whichever mode saved it.

escnn's linear layers hold their expanded weights as buffers when new and in `eval()`, and drop
them in `train()`. These hooks ignore those entries, and expand the loaded weights instead.
"""

from collections.abc import Callable

from torch import Tensor, nn

from sanain_fast.interop.layers.expanding import EXPANDED
from sanain_fast.interop.layers.layer import Layer


def _before_loading(layer: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in EXPANDED:
        state.pop(prefix + name, None)
        if (stored := layer._buffers.get(name)) is not None:
            state[prefix + name] = stored.detach()
    # With interleaved fields, escnn's indices can be broadcast views, which torch cannot load into.
    for buffer in layer.buffers():
        if 0 in buffer.stride():
            buffer.data = buffer.contiguous()


def _expand_again(layer: nn.Module, _: object) -> None:
    if not layer.training:
        layer.train().eval()


def _refresh(layer: Layer, _: object) -> None:
    layer._refresh()


def _add_once(layer: nn.Module, hook: Callable[..., None]) -> bool:
    """Run a hook after every load, and tell whether it is new."""
    new = hook not in layer._load_state_dict_post_hooks.values()
    if new:
        layer.register_load_state_dict_post_hook(hook)
    return new


def load_from_either_mode(layer: nn.Module) -> None:
    if hasattr(layer, "expand_parameters") and _add_once(layer, _expand_again):
        layer.register_load_state_dict_pre_hook(_before_loading)


def follow_loaded_buffers(layer: Layer) -> None:
    """A checkpoint holds escnn's bases too, and those of another machine can differ."""
    _add_once(layer, _refresh)
