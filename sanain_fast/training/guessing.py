"""`--unlabelled`: training on the model's own most confident guesses.

The first epochs see the labels alone. The guesses are then made anew several times, and a growing
share of them is taken. A guess also heeds the samples with the most similar features. No class may
take more than its share of the labels, or those that the model favours would crowd out the others.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.data.dataset import Data, Indices
from sanain_fast.data.sources import pool
from sanain_fast.runs.settings import Settings

NONE = -1  # in place of a guess
_WARM_UP = 1 / 3  # of the epochs
_RENEWALS = 8
_SHARES = (1 / 3, 3 / 4)  # of the unlabelled samples, at the first renewal and at the last
_PER_LABEL = 3  # guessed samples for each labelled one, at most

_NEIGHBOURS, _THEIR_SAY, _HOPS = 10, 0.7, 3
_BLOCK = 4096  # samples, among which neighbours are sought
_MOST_BOOST, _BOOST_STEPS = 2, 20  # of a class's probabilities, up or down

Described = Callable[[Indices], tuple[Tensor, Tensor]]  # some samples' logits and features


def columns(settings: Settings) -> tuple[list[str], str]:
    """Return the columns that may hold the paths of unlabelled files, and that of their groups."""
    return [*filter(None, [settings.path_column, "path"])], settings.group_column or "group"


def renewals(epochs: int) -> list[int]:
    """Return the epochs after which the guesses are made."""
    first = math.ceil(_WARM_UP * epochs)
    return sorted({first + (epochs - first) * n // _RENEWALS for n in range(_RENEWALS)} - {epochs})


def with_neighbours(chances: Tensor, features: Tensor) -> Tensor:
    """Mix each sample's probabilities with those of the samples whose features are nearest."""
    mixed, blocks = chances.clone(), math.ceil(len(chances) / _BLOCK)
    directions = F.normalize(features - features.mean(0))
    for first in range(blocks):
        own, block = chances[first::blocks], directions[first::blocks]
        # A class that is a few samples strong must not be outvoted by the others.
        if count := min(_NEIGHBOURS, len(own) // (4 * own.shape[1])):
            nearest, spread = (block @ block.T).fill_diagonal_(-2).topk(count).indices, own
            for _ in range(_HOPS):
                spread = torch.lerp(own, spread[nearest].mean(1), _THEIR_SAY)
            mixed[first::blocks] = spread
    return mixed


def evened(chances: Tensor, shares: Tensor) -> Tensor:
    """Weight the classes towards their `shares`, but only so far: the samples may have others."""
    weights = torch.ones_like(shares)
    for _ in range(_BOOST_STEPS):
        found = F.normalize(chances * weights, p=1).mean(0).clamp_min(1e-12)
        weights = (weights * shares / found).clamp(1 / _MOST_BOOST, _MOST_BOOST)
    return F.normalize(chances * weights, p=1)


def confident(chances: Tensor, quotas: Indices) -> Indices:
    """Return each sample's class if it is among that class's quota of the surest, or else NONE."""
    sureness, classes = (each.numpy() for each in chances.max(1))
    guesses = np.full(len(chances), NONE)
    for number, quota in enumerate(quotas):
        own = np.flatnonzero(classes == number)
        guesses[own[np.argsort(-sureness[own], kind="stable")[:quota]]] = number
    return guesses


def worth_labelling(logits: Tensor) -> Indices:
    """Order the samples: first those torn between two classes, from each guessed class in turn."""
    chances, classes = (each.numpy() for each in logits.double().softmax(1).topk(2))
    order = np.argsort(chances[:, 0] - chances[:, 1], kind="stable")
    turns = np.zeros(len(order), np.int64)
    for number in np.unique(classes[:, 0]):
        own = classes[order, 0] == number
        turns[own] = np.arange(own.sum())
    return order[np.argsort(turns, kind="stable")]


class Guesses:
    """The unlabelled samples of a run, and the classes that training now gives them.

    Attributes:
        split: the training samples and then the unlabelled ones. Its labels change in place.
        classes: each unlabelled sample's guess, or NONE.
        per_epoch: how many guessed samples an epoch adds to its labelled ones.
    """

    def __init__(self, settings: Settings, data: Data) -> None:
        assert settings.unlabelled
        self.settings, path = settings, Path(settings.unlabelled)
        self.pool = pool.gathered(path, data, *columns(settings))
        self.fingerprint, self.split = self.pool.fingerprint(path), self.pool.joined
        self.labelled, count = self.pool.labelled, len(self.pool.names)
        self.sizes = np.bincount(self.split.labels[: self.labelled], minlength=len(data.classes))
        self.classes = np.full(count, NONE)
        self.per_epoch = min(_PER_LABEL * self.labelled, count)

    @property
    def taken(self) -> int:
        return int((self.classes != NONE).sum())

    def take(self, classes: NDArray[np.int64]) -> None:
        self.classes = classes
        self.split.labels[self.labelled :] = classes.clip(0)

    def renew(self, epoch: int, described: Described, drawn: int) -> None:
        """Guess anew if this epoch is due. An epoch draws `drawn` samples.

        Of a very large pool, only a random part is looked at: as much as training could use.
        """
        due, classes = renewals(self.settings.epochs), np.full(len(self.classes), NONE)
        if epoch not in due:
            return
        most = 2 * drawn * math.ceil(self.settings.epochs / len(due))
        rng = np.random.default_rng([self.settings.seed, epoch, 3])
        some = np.sort(rng.permutation(len(classes))[:most])
        share = np.interp(epoch, (due[0], due[-1]), _SHARES) if len(due) > 1 else _SHARES[0]
        logits, features = described(self.labelled + some)
        sound = logits.isfinite().all(1) & features.isfinite().all(1)
        some, shares = some[sound.numpy()], self.sizes / self.labelled
        chances = with_neighbours(logits[sound].softmax(1), features[sound])
        chances = evened(chances, torch.from_numpy(shares).float())
        classes[some] = confident(chances, np.ceil(share * len(some) * shares).astype(np.int64))
        self.take(classes)

    def mixed(self, labelled: Indices, rng: np.random.Generator) -> Indices:
        """Add an epoch's guessed samples to its `labelled` ones, with the classes in their shares.

        Until there are guesses, the labelled ones are repeated instead.
        """
        taken = np.flatnonzero(self.classes != NONE)
        drawn = np.bincount(self.split.labels[labelled], minlength=len(self.sizes))
        classes = self.classes[taken]
        weights = drawn[classes] / np.bincount(classes)[classes]
        if weights.any():
            more = self.labelled + rng.choice(taken, self.per_epoch, p=weights / weights.sum())
        else:
            more = np.resize(labelled, self.per_epoch)
        return rng.permutation(np.concatenate([labelled, more]))

    def stored(self) -> Tensor:
        return torch.from_numpy(self.classes)
