"""`sanain-fast` with two more methods, for what a user would train in place of our models.

Both get our splits, augmentation, schedule, clock and scoring, and neither is invariant.
"""

import sys

import torch
from torch import nn

from sanain_fast import cli, models
from sanain_fast.models.pretrained import TimmNetwork
from sanain_fast.runs.methods import BackboneAlone
from sanain_fast.runs.settings import METHODS


class Plain(BackboneAlone):
    """`--method plain`: a CNN of torch's layers. `--minutes` chooses its width, as for ours."""

    def backbone(self) -> nn.Module:
        faster = torch.channels_last if len(self.shape) == 3 else torch.channels_last_3d
        return models.plain(super().backbone()).to(memory_format=faster)


class OnePass(BackboneAlone):
    """`--method one-pass`: a timm network as it is, with no average over turns."""

    def backbone(self) -> nn.Module:
        return next(each for each in super().backbone().modules() if isinstance(each, TimmNetwork))


METHODS.update({"plain": f"{__name__}:Plain", "one-pass": f"{__name__}:OnePass"})

if __name__ == "__main__":
    sys.exit(cli.main())
