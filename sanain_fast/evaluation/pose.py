"""The orientation in which a model found the class that it predicts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from sanain_fast.nn import SANAIN
from sanain_fast.nn.pose_head import PoseHead


class PoseReader:
    def __init__(self, model: nn.Module, outputs: int) -> None:
        heads = [module for module in model.modules() if isinstance(module, PoseHead)]
        if len(heads) != 1 or heads[0].out_features != outputs:
            raise ValueError(
                "--pose needs a run with a compact backbone or --pose learned, and no late fusion"
            )
        self.head, self.names = heads[0], heads[0].pose_names()
        self.frame = model.frame if isinstance(model, SANAIN) else None
        self._joints: list[Tensor] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch one call of the model."""
        self._joints.clear()
        with self.head.register_forward_pre_hook(
            lambda head, args: self._joints.append(head.joint(*args))
        ):
            yield

    def poses(self, x: Tensor, outputs: Tensor) -> list[str]:
        """Return the likeliest pose of each sample, given that call's input and outputs."""
        as_given = self._joints[0]  # any later one is of the mirror image
        joint = as_given.unflatten(0, (-1, len(outputs))).mean(0)  # over SANAIN's copies
        of_class = joint.take_along_dim(outputs.argmax(1)[:, None, None], 1)
        names = [self.names[pose] for pose in of_class[:, 0].argmax(1).tolist()]
        if self.frame is None or x.ndim != 4:
            return names
        turns = self.frame.measured(x).turn.tolist()
        return [_after(name, turn) for name, turn in zip(names, turns, strict=True)]


def _after(name: str, turn: list[list[float]]) -> str:
    """Add the angle by which a frame was turned to the name of a pose within it."""
    mirror, space, angle = name.rpartition(" ")
    more = math.degrees(math.atan2(turn[1][0], turn[0][0]))
    if more == 0 or math.isnan(more):
        return name
    return f"{mirror}{space}{round(float(angle.removesuffix('°')) + more) % 360}°"
