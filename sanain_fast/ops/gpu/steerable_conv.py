"""The two GPU backends of `steerable_conv`. Forcing "triton" gives the harmonic one."""

from dataclasses import replace

from sanain_fast.ops.gpu import steerable_conv_dense as dense
from sanain_fast.ops.gpu import steerable_conv_harmonic as harmonic
from sanain_fast.ops.gpu.support import backend, channels_last_like, suits
from sanain_fast.ops.steerable_conv import OP

HARMONIC = replace(
    backend(OP, harmonic.forward, harmonic.backward, channels_last_like, limits=harmonic.limits),
    suits=lambda *args: suits(*args) and harmonic.promising(*args),
    variant="harmonic",
)
DENSE = replace(
    backend(OP, dense.forward, dense.backward, channels_last_like, label="dense"), variant="dense"
)
OP.add(HARMONIC)
OP.add(DENSE)
