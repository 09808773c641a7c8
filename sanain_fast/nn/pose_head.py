"""The head that weighs each class's evidence over the group's orientations."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.plan import Block
from sanain_fast.fusion.steps import Foreign, Mean
from sanain_fast.nn.conv import SteerableConv
from sanain_fast.reference import pose_sum
from sanain_fast.reference._tensors import split_axis
from sanain_fast.steerable.fields import FieldType
from sanain_fast.steerable.group import motion_label
from sanain_fast.steerable.representation import representation

_SHARPNESS = 10  # lets the prior move as fast as it must, at the weights' learning rate


def _by_pose(classes: int, to_poses: Tensor | None, fields: Tensor) -> Tensor:
    """Turn the evidence from a map of one pixel into [batch, classes, poses]."""
    evidence = split_axis(fields.flatten(1), 1, (classes, -1))
    return evidence if to_poses is None else evidence @ to_poses.to(evidence)


def _logits(classes: int, to_poses: Tensor | None, raw_prior: Tensor, fields: Tensor) -> Tensor:
    return ops.pose_sum(_by_pose(classes, to_poses, fields), raw_prior, _SHARPNESS)


class PoseHead(Block):
    """logits[c] = log Σ_g prior[g] · exp(evidence[c, g]), from a map of regular fields.

    A class's evidence is one more regular field, averaged over space. The uniform prior makes the
    logits exactly invariant. A `learned` one starts there, and can come to tell a 6 from a 9.
    """

    def __init__(self, in_type: FieldType, out_features: int, learned: bool) -> None:
        super().__init__()
        self.out_features = out_features
        classes = FieldType(in_type.group, out_features, max_frequency=in_type.max_frequency)
        self.evidence = SteerableConv(in_type, classes, 1)
        field, to_poses = representation(classes.field), None
        if in_type.max_frequency:
            matrix, _ = field.sampling(field.default_samples)
            to_poses = torch.tensor(matrix.T, dtype=torch.get_default_dtype())
        self._to_poses: Tensor | None
        self.register_buffer("_to_poses", to_poses, persistent=False)
        raw = torch.zeros(field.size if to_poses is None else to_poses.shape[1])
        self.raw_prior: Tensor = nn.Parameter(raw) if learned else nn.Buffer(raw, persistent=False)

    def joint(self, features: Tensor) -> Tensor:
        """Return evidence + log prior, as [batch, classes, poses]."""
        fields = self.evidence(Mean().call(features))
        evidence = _by_pose(self.out_features, self._to_poses, fields)
        return pose_sum.joint(evidence, self.raw_prior, _SHARPNESS)

    def pose_names(self) -> list[str]:
        """Name the element that takes the first pose to each one."""
        field = representation(self.evidence.out_type.field)
        motions, _ = field.group.quadrature()
        to_poses = np.eye(field.size) if self._to_poses is None else self._to_poses.cpu().numpy()
        elements = (field.matrices(motions) @ to_poses[:, 0] @ to_poses).argmax(0)
        return [motion_label(motions[element]) for element in elements]

    def _wire(self, graph: Graph, x: int) -> int:
        fields = graph.call(self.evidence, graph.append(Mean(), x))
        logits = partial(_logits, self.out_features, self._to_poses, self.raw_prior)
        return graph.append(Foreign(logits), fields)
