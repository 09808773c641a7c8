"""Steerable layers on plain tensors, SANAIN, and spectra."""

from sanain_fast.nn.conv import Linear, PatchEmbedding, SteerableConv, SteerableConvTranspose
from sanain_fast.nn.dropout import FieldDropout
from sanain_fast.nn.fieldwise import Downsample, FieldActivation, FieldBatchNorm
from sanain_fast.nn.frame.frame import Frame
from sanain_fast.nn.gated import GatedActivation, NormActivation
from sanain_fast.nn.invariant import InvariantPool, NormPool
from sanain_fast.nn.layer_norm import FieldLayerNorm
from sanain_fast.nn.max_pool import FieldMaxPool
from sanain_fast.nn.residual import Residual
from sanain_fast.nn.restrict import Restrict
from sanain_fast.nn.sample_norms import FieldGroupNorm, FieldInstanceNorm
from sanain_fast.nn.sanain import SANAIN, SANAINOutput
from sanain_fast.nn.sequential import Sequential
from sanain_fast.nn.spectrum import FourierMellin, LogSpectrum
from sanain_fast.nn.stretched_conv import StretchedConv
from sanain_fast.nn.upsample import Upsample
from sanain_fast.steerable.fields import FieldType

__all__ = [
    "SANAIN",
    "Downsample",
    "FieldActivation",
    "FieldBatchNorm",
    "FieldDropout",
    "FieldGroupNorm",
    "FieldInstanceNorm",
    "FieldLayerNorm",
    "FieldMaxPool",
    "FieldType",
    "FourierMellin",
    "Frame",
    "GatedActivation",
    "InvariantPool",
    "Linear",
    "LogSpectrum",
    "NormActivation",
    "NormPool",
    "PatchEmbedding",
    "Residual",
    "Restrict",
    "SANAINOutput",
    "Sequential",
    "SteerableConv",
    "SteerableConvTranspose",
    "StretchedConv",
    "Upsample",
]
