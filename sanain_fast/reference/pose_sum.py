"""Each class's evidence, summed over the poses under a prior."""

from torch import Tensor


def joint(evidence: Tensor, raw_prior: Tensor, sharpness: float) -> Tensor:
    return evidence + (sharpness * raw_prior).log_softmax(0)


def pose_sum(evidence: Tensor, raw_prior: Tensor, sharpness: float) -> Tensor:
    return joint(evidence, raw_prior, sharpness).logsumexp(2)
