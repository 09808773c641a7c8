"""A steerable classifier whose first and last steps SANAIN can fuse with its own."""

from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.fusion.guard import Memo, remembered
from sanain_fast.fusion.plan import Plan
from sanain_fast.nn.conv import SteerableConv
from sanain_fast.nn.fieldwise import Downsample
from sanain_fast.nn.pose_head import PoseHead
from sanain_fast.nn.sequential import Sequential, logits_by_pixel, starts_chain


class Backbone(nn.Module):
    """`stem`, `body` and `classifier`: a `PoseHead`, or a linear map of the invariants' mean.

    With `halve`, the input is downsampled before the stem: a stride of 2 that treats both edges
    alike.
    """

    def __init__(
        self,
        stem: SteerableConv,
        body: list[nn.Module],
        classifier: nn.Linear | PoseHead,
        halve: bool = False,
    ) -> None:
        super().__init__()
        self.halve = Downsample(stem.in_type) if halve else None
        self.stem = stem
        self.body = Sequential(*body)
        self.classifier = classifier
        self._memo = Memo()

    def _plan(self) -> Plan:
        first = [] if self.halve is None else [self.halve]
        last = [self.classifier] if isinstance(self.classifier, PoseHead) else []
        return Plan.of_layers([*first, self.stem, self.body, *last])

    def forward(self, x: Tensor, _scale: Tensor | None = None, _fill: str = "zeros") -> Tensor:
        """Return the logits. SANAIN gives its stretches too, and gets those of every copy. From
        a linear map they are [copies · batch, classes, pixels], for `copy_moments` to average."""
        weighs_poses = isinstance(self.classifier, PoseHead)
        if self.halve is None and _scale is not None and not starts_chain(self.stem, x):
            features = self.body(self.stem(x, _scale, _fill))
            if weighs_poses:
                return self.classifier(features)
        else:
            copies = x if _scale is None else ops.warp_copies(x, _scale, _fill).flatten(0, 1)
            features = remembered(self, Backbone._plan)(copies)
            if weighs_poses:  # which was the plan's last layer
                return features
        if _scale is None:
            return self.classifier(features.flatten(2).mean(2))
        return logits_by_pixel(self.classifier, features)
