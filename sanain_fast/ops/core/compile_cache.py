"""Keeps torch.compile's disk cache from serving a graph that was traced on other routes.

The cache's key covers the public ops in a graph, and not what they turned into. So what decides
that is added to the tag that torch puts into every key.
"""

from hashlib import sha256

import torch.compiler.config
from torch import Tensor

from sanain_fast._torch_private import FakeTensor
from sanain_fast.ops.core.tuning import saved_choices
from sanain_fast.ops.core.tuning import tuner as tuning

_MARK = "/sanain_fast:"


def declare(x: Tensor, backend: str) -> None:
    """Bring the tag up to date if `x` is a tracer's stand-in. The user's own tag stays in front."""
    if isinstance(x, FakeTensor):
        state = repr((saved_choices.installation(), backend, tuning.TUNER.choices()))
        users = torch.compiler.config.cache_key_tag.partition(_MARK)[0]
        torch.compiler.config.cache_key_tag = users + _MARK + sha256(state.encode()).hexdigest()
