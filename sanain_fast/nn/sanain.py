"""SANAIN: a backbone averaged over copies of its input, stretched by a learned amount."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import number, one_of, whole_number
from sanain_fast.nn import stretches
from sanain_fast.nn.backbone import Backbone
from sanain_fast.nn.frame.frame import Frame, frame_for
from sanain_fast.nn.further_arguments import check_treatments, for_copies
from sanain_fast.nn.sequential import fuses_with_copies, run_on_copies
from sanain_fast.nn.typed_tensors import call_on_tensor
from sanain_fast.ops.core import checks, extension
from sanain_fast.reference import loss_terms
from sanain_fast.reference._tensors import split_axis
from sanain_fast.reference.copy_scales import SCALINGS
from sanain_fast.reference.warp_copies import FILLS


class SANAINOutput(NamedTuple):
    """loss = cross_entropy - range_weight · theta + variance_weight · variance.

    Attributes:
        loss: the number to minimise.
        logits: the backbone's outputs, averaged over the copies.
        cross_entropy: that of the logits against the target, or the mean of the `criterion`.
        theta: θ, the logarithm of the largest stretch.
        variance: the outputs' variance over the copies, averaged over samples, outputs and pixels.
    """

    loss: Tensor
    logits: Tensor
    cross_entropy: Tensor
    theta: Tensor
    variance: Tensor


class SANAIN(nn.Module):
    """Average `backbone` over copies of each input, stretched by σ = exp(ε·θ), ε in [-1, 1].

    Args:
        backbone: any module from images or volumes to [batch, outputs], but see `output`.
        copies: how many stretched copies of each input the backbone sees.
        scaling: "uniaxial" stretches the last axis and "isotropic" all of them. "crossed" applies
            one σ along each axis in turn, so `copies` must be a multiple of the number of axes.
            In `eval()` it keeps a backbone's invariance to quarter turns exact.
        init_range: exp(θ) at the start. 1 turns the stretch off.
        learn_range: whether θ is a parameter.
        range_weight: the loss's reward for θ.
        variance_weight: its penalty on the outputs' variance over copies.
        eval_sampling: in `eval()`, "midpoints" spreads ε evenly, so that predictions repeat, and
            "random" draws it as in training.
        criterion: maps the mean output and the target to a loss, in place of the cross-entropy.
        fill: what a squeezed copy shows around the input: "zeros", or "reflect" for mirror images.
        train_copies: in `train()`, run only so many of each input's copies, taken at random. With
            1, a step costs what the backbone's does, and the variance term is 0.
        output: "vector", or "dense" for a backbone that gives [batch, outputs, *spatial] at its
            input's size. Each copy's map is then stretched back, and a pixel's mean and variance
            are over the copies that kept it in their frame.
        ignore_index: a target of this value is left out of the cross-entropy, as in torch. If all
            are, that term is 0.
        arguments: for `forward`'s further arguments, by name, what the copies get of their tensors.
            "repeated" is the default: the first axis is the batch, and each copy gets its sample's
            entry. A "stretched" one is a map like x, and is stretched with it. A "shared" one
            belongs to no sample, and is passed as it is.
        frame: for one object on a plain background. "size" measures its place and its size, and
            "affine" its stretch too. The backbone then sees the object without them, and the copies
            differ by turns. They are stretched only where ε is random or given. An `nn.Frame` has
            more choices, such as a smaller grid.
    """

    def __init__(
        self,
        backbone: nn.Module,
        copies: int = 2,
        scaling: str = "uniaxial",
        init_range: float = 1.25,
        learn_range: bool = True,
        range_weight: float = 0.1,
        variance_weight: float = 1e-3,
        eval_sampling: str = "midpoints",
        criterion: Callable[[Tensor, Tensor], Tensor] | None = None,
        fill: str = "zeros",
        train_copies: int | None = None,
        output: str = "vector",
        ignore_index: int = -100,
        arguments: Mapping[str, str] | None = None,
        frame: str | Frame | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise TypeError(f"backbone must be a torch.nn.Module, got {type(backbone).__name__}")
        one_of("scaling", scaling, SCALINGS)
        one_of("eval_sampling", eval_sampling, ("midpoints", "random"))
        one_of("fill", fill, FILLS)
        one_of("output", output, ("vector", "dense"))
        if criterion is not None and not callable(criterion):
            raise TypeError(f"criterion must be callable, got {type(criterion).__name__}")
        if frame is not None and output == "dense":
            raise ValueError("a frame holds one object, so it cannot give output='dense'")
        self.backbone = backbone
        self.frame = frame_for(backbone, frame)
        self.criterion = criterion
        self.fill = fill
        self.output = output
        self.ignore_index = whole_number("ignore_index", ignore_index, -(2**63))
        self.arguments = check_treatments(arguments)
        self.copies = whole_number("copies", copies, 1)
        if train_copies is not None and whole_number("train_copies", train_copies, 1) > copies:
            raise ValueError(f"train_copies must be at most copies={copies}, got {train_copies}")
        self.train_copies = train_copies
        self.scaling = scaling
        self.range_weight = number("range_weight", range_weight, 0)
        self.variance_weight = number("variance_weight", variance_weight, 0)
        self.eval_sampling = eval_sampling
        self.raw_theta = stretches.raw_theta(init_range, learn_range)

    @property
    def scale_range(self) -> tuple[float, float]:
        """The smallest and largest stretch, exp(-θ) and exp(θ)."""
        return stretches.scale_range(self.raw_theta)

    def forward(
        self, x: Tensor, target: Tensor | None = None, eps: Tensor | None = None, **further: object
    ) -> Tensor | SANAINOutput:
        """Return the logits or, given a `target`, the loss with its terms.

        `target` holds class indices, or probabilities in the shape of the logits. `eps` is
        [copies, batch], in [-1, 1], and replaces the draw. Under "crossed", copy k is stretched
        along the (k mod axes)-th axis from the end. Further arguments go to the backbone.
        """
        self._check(x, target, eps)
        scale, theta = self._scale(x, eps)
        if target is None:
            outputs = self._outputs(x, scale, **further)
            return self._moments(outputs, scale)[0].to(outputs.dtype)
        with stretches.Collecting() as layers:
            outputs = self._outputs(x, scale, **further)
        is_index = self.criterion is None and not self._is_soft(target, outputs)
        if is_index and extension.saves_torch_calls(outputs):
            (mean, spread), cross_entropy = self._moments(outputs, scale), None
        else:
            mean, spread, cross_entropy = self._moments_and_fit(outputs, scale, target, is_index)
        variance, weights = spread.mean(), (self.range_weight, self.variance_weight)
        for layer in layers:  # each `StretchedConv`
            theta, variance = theta + layer.theta, variance + layer.variance
        if cross_entropy is None:
            terms = mean, theta, variance, target, self.ignore_index
            loss, cross_entropy = ops.loss_terms(*terms, *weights)
        else:
            loss = loss_terms.total(cross_entropy, theta, variance, *weights)
        return SANAINOutput(loss, mean.to(outputs.dtype), cross_entropy, theta, variance)

    def moments(
        self, x: Tensor, *, eps: Tensor | None = None, **further: object
    ) -> tuple[Tensor, Tensor]:
        """Return the logits and their variance over the copies, in float32 or wider."""
        self._check(x, None, eps)
        scale, _ = self._scale(x, eps)
        return self._moments(self._outputs(x, scale, **further), scale)

    def _is_soft(self, target: Tensor, outputs: Tensor) -> bool:
        """Tell class probabilities from class indices, and refuse anything else."""
        checks.same_device("target", target, outputs, "the model's output")
        of_logits = list(outputs.shape[1:] if self.output == "dense" else outputs.shape[1:3])
        if target.is_floating_point() and list(target.shape) == of_logits:
            return True
        if list(target.shape) != (shape := [of_logits[0], *of_logits[2:]]):
            raise ValueError(
                f"target must have shape {shape}, or hold probabilities as {of_logits}, "
                f"got {list(target.shape)} of dtype {target.dtype}"
            )
        if target.dtype != torch.int64:
            raise TypeError(
                f"target must hold class indices of dtype torch.int64, got {target.dtype}"
            )
        return False

    def _moments_and_fit(
        self, outputs: Tensor, scale: Tensor, target: Tensor, is_index: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        if is_index and self.output == "vector":
            counts = target != self.ignore_index
            mean, spread, entropies = ops.copy_moments(outputs, target * counts)
            return mean, spread, loss_terms.mean_of_counted(entropies, counts)
        mean, spread = self._moments(outputs, scale)
        if is_index:
            return mean, spread, loss_terms.cross_entropy(mean, target, self.ignore_index)
        if self.criterion is None:
            return mean, spread, F.cross_entropy(mean, target.to(mean.dtype))
        return mean, spread, self.criterion(mean, target).mean()

    def _moments(self, outputs: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        if self.output == "dense":
            return ops.unwarp_moments(outputs, scale)
        return ops.copy_moments(outputs, None)[:2]

    def _copies(self, x: Tensor, eps: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the backbone's outputs as [copies, batch, ...], and θ."""
        scale, theta = self._scale(x, eps)
        return self._outputs(x, scale), theta

    def _outputs(self, x: Tensor, scale: Tensor, /, **further: object) -> Tensor:
        if self.frame is None:
            return split_axis(self._run_backbone(x, scale, **further), 0, scale.shape[:2])
        found = self.frame.measured(x)
        maps = self.frame.maps(found, scale, self._is_random())
        warp = partial(self.frame.warp, maps=maps, fill=self.fill)
        further = for_copies(further, self.arguments, x, scale.shape[0], warp)
        outputs = call_on_tensor(self.backbone, self.frame.erased(warp(found.x)), **further)
        outputs = split_axis(self._checked(outputs, False, x, scale), 0, scale.shape[:2])
        if self.frame.head is None:
            return outputs
        if outputs.shape[2] != self.frame.outputs:
            raise ValueError(
                f"the frame has outputs={self.frame.outputs}, but the backbone {outputs.shape[2]}"
            )
        return outputs + self.frame.head(found.root).to(outputs.dtype)

    def _is_random(self) -> bool:
        return self.training or self.eval_sampling == "random"

    def _scale(self, x: Tensor, eps: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return σ as [copies, batch, spatial axes], and θ."""
        drawn = self._draw(x) if eps is None else eps
        spoils = self.frame is None  # a bad pixel spoils a frame's measurement anyway
        scale, theta = ops.copy_scales(x, drawn, self.raw_theta, self.copies, self.scaling, spoils)
        if self.training and self.train_copies is not None and eps is None:
            first = torch.randint(self.copies, (x.shape[0], 1), device=x.device)
            taken = torch.arange(self.train_copies, device=x.device)[:, None, None] + first
            scale = scale.take_along_dim(taken % self.copies, 0)
        return scale, theta

    def _check(self, x: Tensor, target: Tensor | None, eps: Tensor | None) -> None:
        for name, value in (("target", target), ("eps", eps)):
            if value is not None:
                checks.tensor(name, value)
        checks.feature_map("x", x, 2, 3)
        checks.same_device("x", x, self.raw_theta, "the model")
        held = self.raw_theta.dtype
        if x.dtype != held and torch.float64 in (x.dtype, held):
            raise TypeError(f"x has dtype {x.dtype}, but the model has dtype {held}")
        if self.scaling == "crossed" and self.copies % (x.ndim - 2):
            raise ValueError(
                f"copies must be a multiple of {x.ndim - 2} for scaling='crossed' on "
                f"{x.ndim - 2}D input, got {self.copies}"
            )
        if eps is not None:
            if eps.shape != (self.copies, x.shape[0]):
                raise ValueError(
                    f"eps must have shape [copies, batch] = [{self.copies}, {x.shape[0]}], "
                    f"got {list(eps.shape)}"
                )
            checks.same_device("eps", eps, x)

    def _draw(self, x: Tensor) -> Tensor:
        if self.frame is not None and not self._is_random():
            return x.new_zeros(1, 1)
        squeezes = self.output == "dense"  # a stretch would lose the corners
        return stretches.draw(x, self.copies, self.scaling, self._is_random(), squeezes)

    def _run_backbone(self, x: Tensor, scale: Tensor, /, **further: object) -> Tensor:
        by_pixel = False
        if isinstance(self.backbone, Backbone) and not further:
            outputs, by_pixel = self.backbone(x, scale, self.fill), True
        elif fuses_with_copies(self.backbone) and not further:
            outputs, by_pixel = run_on_copies(self.backbone, x, scale, self.fill)
        else:
            warp = partial(self._stretched, scale=scale)
            further = for_copies(further, self.arguments, x, scale.shape[0], warp)
            outputs = call_on_tensor(self.backbone, warp(x), **further)
        return self._checked(outputs, by_pixel, x, scale)

    def _stretched(self, x: Tensor, scale: Tensor) -> Tensor:
        return ops.warp_copies(x, scale, self.fill).flatten(0, 1)

    def _checked(self, outputs: Tensor, by_pixel: bool, x: Tensor, scale: Tensor) -> Tensor:
        checks.tensor("the backbone's output", outputs)
        shape, batch = outputs.shape, scale.shape[0] * x.shape[0]
        keeps_size = not by_pixel and shape[2:] == x.shape[2:] and shape[0] == batch
        if keeps_size if self.output == "dense" else by_pixel:
            return outputs
        if self.output == "dense":
            wanted, hint = "[batch, outputs, *spatial] at its input's size", ""
            shape = shape[:2] if by_pixel else shape
        elif len(shape) < 2 or shape[0] != batch or any(size != 1 for size in shape[2:]):
            wanted, hint = "[batch, outputs]", "; for a map, pass output='dense'" * keeps_size
        else:
            return outputs.flatten(1)
        raise ValueError(
            f"backbone must return {wanted}, but gave {list(shape)} "
            f"for an input of {[batch, *x.shape[1:]]}{hint}"
        )

    def extra_repr(self) -> str:
        return f"copies={self.copies}, scaling={self.scaling}, eval_sampling={self.eval_sampling}"
