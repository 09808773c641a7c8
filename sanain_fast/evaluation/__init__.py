"""Measures of trained models."""

from sanain_fast.evaluation.decomposition import decompose_affine
from sanain_fast.evaluation.invariance import invariance_errors
from sanain_fast.evaluation.retrieval import retrieval_scores

__all__ = ["decompose_affine", "invariance_errors", "retrieval_scores"]
