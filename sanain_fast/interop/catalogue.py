"""What becomes of each public class of the peers. Both use the same names."""

from sanain_fast.fusion.scopes import InTurn
from sanain_fast.interop.layers import (
    activations,
    blockwise,
    branches,
    conv,
    dropout,
    norms,
    pooling,
)

_POOLS = [f"Pointwise{kind}Pool{{}}{axes}" for kind in ("Avg", "Max") for axes in ("", "3D")]

# A subclass goes with the nearest of its ancestors that is named here.
COVERED: dict[type, list[str]] = {
    conv.Conv: ["R2Conv", "R3Conv", "R3IcoConv", "R2Diffop"],
    conv.TransposedConv: ["R2ConvTransposed", "R3ConvTransposed", "R3IcoConvTransposed"],
    norms.InnerNorm: ["InnerBatchNorm"],
    norms.IIDNorm: ["IIDBatchNorm2d", "IIDBatchNorm3d"],
    norms.LengthNorm: ["NormBatchNorm"],
    norms.InducedLengthNorm: ["InducedNormBatchNorm"],
    norms.IrrepNorm: ["GNormBatchNorm"],
    activations.Pointwise: ["ReLU", "ELU", "LeakyReLU", "PointwiseNonLinearity"],
    activations.Fourier: ["FourierPointwise", "QuotientFourierPointwise"],
    blockwise.Gates: ["GatedNonLinearity1"],
    blockwise.SeparateGates: ["GatedNonLinearity2"],
    blockwise.UniformGates: ["GatedNonLinearityUniform"],
    blockwise.InducedGates: ["InducedGatedNonLinearity1"],
    blockwise.Lengths: ["NormNonLinearity"],
    blockwise.InducedLengths: ["InducedNormNonLinearity"],
    blockwise.GroupPool: ["GroupPooling"],
    blockwise.LengthPool: ["NormPool"],
    blockwise.InducedLengthPool: ["InducedNormPool"],
    blockwise.Reshuffle: ["ReshuffleModule"],
    blockwise.Disentangle: ["DisentangleModule"],
    branches.Branches: ["MultipleModule"],
    dropout.Dropout: ["PointwiseDropout"],
    dropout.FieldDropout: ["FieldDropout"],
    dropout.Restriction: ["RestrictionModule"],
    pooling.Pool: [name.format("") for name in _POOLS],
    pooling.BlurPool: [name.format("Antialiased") for name in _POOLS],
    pooling.LongestPool: ["NormMaxPool"],
    pooling.Upsampling: ["R2Upsampling", "R3Upsampling"],
    InTurn: ["SequentialModule"],
}

_ADAPTIVE = [f"PointwiseAdaptive{kind}Pool{axes}" for kind in ("Avg", "Max") for axes in ("", "3D")]

LEFT: dict[str, list[str]] = {
    "it is already one call to torch": ["MaskModule", *_ADAPTIVE],
    "it computes nothing": ["IdentityModule", "BranchingModule", "MergeModule"],
    "it is not on images or volumes": ["Linear", "IIDBatchNorm1d", "HarmonicPolynomialR3"],
    "we have no kernel for it": [
        "ConcatenatedNonLinearity",
        "TensorProductModule",
        "VectorFieldNonLinearity",
    ],
}
