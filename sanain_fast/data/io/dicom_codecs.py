"""A plugin for pydicom, through which imagecodecs decodes the kinds of JPEG that Pillow cannot."""

from importlib.util import find_spec
from typing import Any

from sanain_fast.data.io.libraries import science

uid = science("pydicom.uid")
_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)

# pydicom asks a plugin for these two by name.
DECODER_DEPENDENCIES = dict.fromkeys(_JPEG + _JPEG_LS, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return find_spec("imagecodecs") is not None


def decode(frame: bytes, runner: Any) -> bytes:
    """Return a frame's samples as they were encoded. pydicom converts their colour and sign."""
    codecs = science("imagecodecs")
    if runner.transfer_syntax in _JPEG_LS:
        values = codecs.jpegls_decode(frame)
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
        values = codecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in DECODER_DEPENDENCIES:
    science("pydicom.pixels").get_decoder(_syntax).add_plugin("sanain_fast", (__name__, "decode"))
