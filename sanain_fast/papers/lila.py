"""Lila (Immer et al., 2022): affine ranges chosen by the Laplace marginal likelihood."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.adam import adam

from sanain_fast._checks import whole_number
from sanain_fast._torch_private import foreach_add_
from sanain_fast.models.affine import generators
from sanain_fast.papers.average import AffineAverage, BaselineOutput
from sanain_fast.papers.kronecker import kronecker_factors, log_det_ratio, weighted_layers

Batches = Iterable[Sequence[Tensor]]

# The curvature's graph holds every activation once for each copy and class, so batches are split
# until they have about this many input values, counted that often.
_CHUNK_VALUES = 2**20


class Lila(AffineAverage):
    """Average `backbone`'s logits over affine copies, with coefficients from η·U[-1, 1].

    The loss trains the weights alone, under a Gaussian prior with a precision δ for each layer.
    `tune` moves η and δ. Both are buffers, as is the state of its optimiser.

    Args:
        backbone: a network whose parameters are all in Linear, Conv2d or Conv3d layers.
        train_size: the number of training samples, which weighs the prior against the data.
        copies: how many warped copies of each input the backbone sees.
        ndim: 2 for images and Aff(2), 3 for volumes and Aff(3).
        eval_sampling: as for `Augerino`.
    """

    def __init__(
        self,
        backbone: nn.Module,
        train_size: int,
        copies: int = 31,
        ndim: int = 2,
        eval_sampling: str = "midpoints",
    ) -> None:
        super().__init__(backbone, generators(ndim, traceless=False), copies, eval_sampling)
        self.train_size = whole_number("train_size", train_size, 1)
        self._layers = weighted_layers(backbone)
        self.eta: Tensor = nn.Buffer(torch.zeros(len(self._names)))
        self.log_precision: Tensor = nn.Buffer(torch.zeros(len(self._layers)))
        self.adam_moments: Tensor = nn.Buffer(torch.zeros(2, len(self.eta) + len(self._layers)))
        self.adam_steps: Tensor = nn.Buffer(torch.zeros(()))

    def _bounds(self) -> Tensor:
        return self.eta

    def _prior_energy(self, log_precision: Tensor) -> Tensor:
        squares = [sum(p.square().sum() for p in layer.parameters()) for layer in self._layers]
        return (log_precision.exp() * torch.stack(squares)).sum() / 2  # type: ignore[arg-type]

    def forward(self, x: Tensor, target: Tensor | None = None) -> Tensor | BaselineOutput:
        """Return the logits or, given class indices as `target`, the loss with them."""
        logits = self._outputs(x, self.eta, self.copies).mean(0)
        if target is None:
            return logits
        cross_entropy = F.cross_entropy(logits, target)
        loss = cross_entropy + self._prior_energy(self.log_precision) / self.train_size
        return BaselineOutput(loss, logits, cross_entropy)

    def _terms(self, batches: Batches, eta: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
        """Yield each chunk's size, and its log likelihood followed by its Kronecker factors."""
        classes = len(self._layers[-1].weight)
        for inputs, targets in batches:
            size = max(1, _CHUNK_VALUES // (inputs[0].numel() * self.copies * classes))
            for x, target in zip(inputs.split(size), targets.split(size), strict=True):
                run = partial(self._outputs, x.to(eta), eta, self.copies)
                logits, factors = kronecker_factors(self._layers, run, eta.requires_grad)
                fit = -F.cross_entropy(logits, target.to(eta.device), reduction="sum")
                yield len(x), [fit, *factors]

    @torch.enable_grad()
    def _evidence(self, batches: Batches) -> tuple[float, Tensor]:
        """Return the Laplace estimate of the log marginal likelihood, and its gradient in η, log δ.

        The estimate depends on the data only through sums. One pass finds them, and so the
        gradient in each. A second takes that back to η, a chunk at a time.
        """
        if isinstance(batches, Iterator):
            raise TypeError("batches is read twice: give a list or a DataLoader, not an iterator")
        seen, sums = 0, list[Tensor]()
        for count, terms in self._terms(batches, self.eta):
            seen += count
            sums = sums or [torch.zeros_like(term) for term in terms]
            foreach_add_(sums, [term.detach() for term in terms])
        if not seen:
            raise ValueError("batches is empty")

        sums = [total.requires_grad_() for total in sums]
        fit, *factors = (total * (self.train_size / seen) for total in sums)
        log_precision = self.log_precision.clone().requires_grad_()
        complexity = log_det_ratio(factors, self.train_size, log_precision.exp())
        evidence = (fit - self._prior_energy(log_precision)).cpu() - complexity / 2
        by_precision, *by_sums = torch.autograd.grad(evidence, [log_precision, *sums])

        eta, by_eta = self.eta.clone().requires_grad_(), torch.zeros_like(self.eta)
        for _, terms in self._terms(batches, eta):
            by_eta += torch.autograd.grad(terms, eta, by_sums)[0]
        return evidence.item(), torch.cat([by_eta, by_precision])

    def tune(self, batches: Batches, lr: float = 0.05) -> float:
        """Take one Adam step on η and log δ. Return the log marginal likelihood before it.

        `batches` holds (inputs, targets) pairs and is read twice. If it is only a sample of the
        training set, its terms are scaled up to `train_size`.
        """
        evidence, gradient = self._evidence(batches)
        values = torch.cat([self.eta, self.log_precision])
        first, second = self.adam_moments
        adam(
            [values], [gradient], [first], [second], [], [self.adam_steps], foreach=False,
            amsgrad=False, beta1=0.9, beta2=0.999, lr=lr, weight_decay=0, eps=1e-8, maximize=True,
        )  # fmt: skip
        eta, log_precision = values.split([len(self.eta), len(self.log_precision)])
        limit = eta.new_tensor([math.pi if "rotation" in n else math.inf for n in self._names])
        self.eta.copy_(eta.clamp(-limit, limit))
        self.log_precision.copy_(log_precision)
        return evidence
