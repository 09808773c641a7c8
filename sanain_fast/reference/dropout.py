"""Dropout whose mask is a function of a key, so that it need not be stored."""

import torch
from torch import Tensor

from sanain_fast.reference._tensors import wide

WORD = 2**32


def threshold(p: float) -> int:
    """Return the least random number at which an element is kept."""
    return min(round(p * WORD), WORD - 1)


def gain(p: float) -> float:
    return 1 / (1 - p) if p < 1 else 0.0


def _scrambled(words: Tensor) -> Tensor:
    """The last step of MurmurHash3. Its factors are taken as negative, so that none overflows."""
    words = (words ^ (words >> 16)) * (0x85EBCA6B - WORD) % WORD
    words = (words ^ (words >> 13)) * (0xC2B2AE35 - WORD) % WORD
    return words ^ (words >> 16)


def dropout(x: Tensor, key: Tensor, p: float) -> Tensor:
    places = torch.arange(x.numel(), device=x.device).view(x.shape)
    inner = _scrambled((places ^ key[0]) % WORD)
    numbers = _scrambled((inner + places + key[1] % WORD + places // WORD) % WORD)
    mask = (numbers >= threshold(p)).to(wide(x.dtype)) * gain(p)
    return (x * mask).to(x.dtype)
