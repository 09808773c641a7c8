"""The layers of `escnn.nn` for images and volumes, with escnn's arguments."""

from sanain_fast.escnn._lacking import missing_names
from sanain_fast.escnn.nn import init
from sanain_fast.escnn.nn.activations import (
    ELU,
    FourierELU,
    FourierPointwise,
    LeakyReLU,
    PointwiseNonLinearity,
    QuotientFourierELU,
    QuotientFourierPointwise,
    ReLU,
)
from sanain_fast.escnn.nn.blockwise import (
    DisentangleModule,
    GatedNonLinearity1,
    GatedNonLinearity2,
    GatedNonLinearityUniform,
    GroupPooling,
    InducedGatedNonLinearity1,
    InducedNormNonLinearity,
    InducedNormPool,
    MaxPoolChannels,
    NormNonLinearity,
    NormPool,
    ReshuffleModule,
)
from sanain_fast.escnn.nn.containers import (
    BranchingModule,
    MergeModule,
    MultipleModule,
    SequentialModule,
)
from sanain_fast.escnn.nn.conv import (
    R2Conv,
    R2ConvTransposed,
    R3Conv,
    R3ConvTransposed,
    R3IcoConv,
    R3IcoConvTransposed,
)
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.geometric_tensor import GeometricTensor, tensor_directsum
from sanain_fast.escnn.nn.linear import Linear
from sanain_fast.escnn.nn.masks import (
    FieldDropout,
    IdentityModule,
    MaskModule,
    PointwiseDropout,
    RestrictionModule,
)
from sanain_fast.escnn.nn.module import EquivariantModule
from sanain_fast.escnn.nn.norms import (
    GNormBatchNorm,
    IIDBatchNorm1d,
    IIDBatchNorm2d,
    IIDBatchNorm3d,
    InducedNormBatchNorm,
    InnerBatchNorm,
    NormBatchNorm,
)
from sanain_fast.escnn.nn.pooling import (
    NormMaxPool,
    PointwiseAdaptiveAvgPool2D,
    PointwiseAdaptiveAvgPool3D,
    PointwiseAdaptiveMaxPool2D,
    PointwiseAdaptiveMaxPool3D,
    PointwiseAvgPool2D,
    PointwiseAvgPool3D,
    PointwiseAvgPoolAntialiased2D,
    PointwiseAvgPoolAntialiased3D,
    PointwiseMaxPool2D,
    PointwiseMaxPool3D,
    PointwiseMaxPoolAntialiased2D,
    PointwiseMaxPoolAntialiased3D,
    R2Upsampling,
    R3Upsampling,
)

PointwiseAdaptiveAvgPool = PointwiseAdaptiveAvgPool2D
PointwiseAdaptiveMaxPool = PointwiseAdaptiveMaxPool2D
PointwiseAvgPool = PointwiseAvgPool2D
PointwiseAvgPoolAntialiased = PointwiseAvgPoolAntialiased2D
PointwiseMaxPool = PointwiseMaxPool2D
PointwiseMaxPoolAntialiased = PointwiseMaxPoolAntialiased2D

__all__ = [
    "ELU",
    "BranchingModule",
    "DisentangleModule",
    "EquivariantModule",
    "FieldDropout",
    "FieldType",
    "FourierELU",
    "FourierPointwise",
    "GNormBatchNorm",
    "GatedNonLinearity1",
    "GatedNonLinearity2",
    "GatedNonLinearityUniform",
    "GeometricTensor",
    "GroupPooling",
    "IIDBatchNorm1d",
    "IIDBatchNorm2d",
    "IIDBatchNorm3d",
    "IdentityModule",
    "InducedGatedNonLinearity1",
    "InducedNormBatchNorm",
    "InducedNormNonLinearity",
    "InducedNormPool",
    "InnerBatchNorm",
    "LeakyReLU",
    "Linear",
    "MaskModule",
    "MaxPoolChannels",
    "MergeModule",
    "MultipleModule",
    "NormBatchNorm",
    "NormMaxPool",
    "NormNonLinearity",
    "NormPool",
    "PointwiseAdaptiveAvgPool",
    "PointwiseAdaptiveAvgPool2D",
    "PointwiseAdaptiveAvgPool3D",
    "PointwiseAdaptiveMaxPool",
    "PointwiseAdaptiveMaxPool2D",
    "PointwiseAdaptiveMaxPool3D",
    "PointwiseAvgPool",
    "PointwiseAvgPool2D",
    "PointwiseAvgPool3D",
    "PointwiseAvgPoolAntialiased",
    "PointwiseAvgPoolAntialiased2D",
    "PointwiseAvgPoolAntialiased3D",
    "PointwiseDropout",
    "PointwiseMaxPool",
    "PointwiseMaxPool2D",
    "PointwiseMaxPool3D",
    "PointwiseMaxPoolAntialiased",
    "PointwiseMaxPoolAntialiased2D",
    "PointwiseMaxPoolAntialiased3D",
    "PointwiseNonLinearity",
    "QuotientFourierELU",
    "QuotientFourierPointwise",
    "R2Conv",
    "R2ConvTransposed",
    "R2Upsampling",
    "R3Conv",
    "R3ConvTransposed",
    "R3IcoConv",
    "R3IcoConvTransposed",
    "R3Upsampling",
    "ReLU",
    "ReshuffleModule",
    "RestrictionModule",
    "SequentialModule",
    "init",
    "tensor_directsum",
]
__getattr__ = missing_names(__name__)
