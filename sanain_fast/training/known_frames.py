"""Measuring each training sample's frame once, in place of at every step.

A frame has no weights, and nothing changes a sample before it. A GPU's graph measures anew.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from sanain_fast.data.dataset import Indices, Split
from sanain_fast.nn import Frame


class KnownFrames:
    """It measures in fixed batches, so that a resumed run rounds as an unbroken one does."""

    def __init__(self, frame: Frame, split: Split, batch_size: int) -> None:
        self.frame, self.split = frame, split
        batches = split.batches(batch_size, workers=0)
        self.rows = torch.cat([frame.measured(x).packed() for x, _ in batches])

    def along_with(
        self, order: Sequence[Indices], batches: Iterable[Sequence[Tensor]]
    ) -> Iterator[Sequence[Tensor]]:
        """Yield the `batches`. Until the next is asked for, the frame knows that one's objects."""
        for indices, batch in zip(order, batches, strict=True):
            with self.frame.knowing(self.rows[indices]):
                yield batch
