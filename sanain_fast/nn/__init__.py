"""Steerable layers on plain tensors, and SANAIN."""

from sanain_fast.nn.conv import SteerableConv
from sanain_fast.nn.fieldwise import Downsample, FieldActivation, FieldBatchNorm
from sanain_fast.nn.invariant import InvariantPool
from sanain_fast.nn.sanain import SANAIN, SANAINOutput
from sanain_fast.steerable.fields import FieldType

__all__ = [
    "SANAIN",
    "Downsample",
    "FieldActivation",
    "FieldBatchNorm",
    "FieldType",
    "InvariantPool",
    "SANAINOutput",
    "SteerableConv",
]
