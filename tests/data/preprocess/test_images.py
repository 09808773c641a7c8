import struct
import zlib

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

from sanain_fast.data.io import formats
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from tests.data.saving import noise

GREY = np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 8, 3), np.uint8)
WIDE = GREY.astype(np.uint16) * 257


def palette(pixels):
    image = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    image.putpalette(np.broadcast_to(np.atleast_3d(pixels), (6, 8, 3)).tobytes())
    return image


def png(width, height, depth, colour_type, rows):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def assert_reads_as(path, pixels):
    expected = torch.from_numpy(np.atleast_3d(pixels) / np.float32(255)).permute(2, 0, 1)
    for channels in {len(expected), 3}:
        assert Preprocessing(channels, (6, 8))(path).equal(expected.expand(channels, -1, -1))


FORMS = {
    "grey.png": (GREY, Image.fromarray(GREY)),
    "grey as rgb.PNG": (GREY, Image.fromarray(GREY).convert("RGB")),
    "grey with alpha.png": (GREY, Image.fromarray(GREY).convert("LA")),
    "grey palette.gif": (GREY, palette(GREY)),
    "16 bits.png": (GREY, Image.fromarray(WIDE)),
    "16 bits.TIF": (GREY, Image.fromarray(WIDE)),
    "16 bits big-endian.tiff": (GREY, Image.fromarray(WIDE.astype(">u2"))),
    "16 bits.pgm": (GREY, Image.fromarray(WIDE)),
    "float.tif": (GREY, Image.fromarray(GREY / np.float32(255))),
    "one bit.png": ((GREY > 99) * np.uint8(255), Image.fromarray(GREY > 99)),
    "цвет 色.bmp": (COLOUR, Image.fromarray(COLOUR)),
    "rgba.png": (COLOUR, Image.fromarray(COLOUR).convert("RGBA")),
    "cmyk.tif": (COLOUR, Image.fromarray(COLOUR).convert("CMYK")),
    "palette.png": (COLOUR, palette(COLOUR)),
    "white ink.png": (GREY, Image.fromarray(np.dstack([GREY * 0 + 255, GREY]))),
    "black ink.png": (GREY, Image.fromarray(np.dstack([GREY * 0, 255 - GREY]))),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_reads_as_the_clean_one(tmp_path, name):
    pixels, image = FORMS[name]
    image.save(tmp_path / name)
    assert_reads_as(tmp_path / name, pixels)


def test_16_bit_colour_keeps_every_bit(tmp_path):
    values = noise((6, 8, 3), "u2")
    rows = [row.tobytes() for row in values.astype(">u2")]
    (tmp_path / "a.png").write_bytes(png(8, 6, 16, 2, rows))
    (tmp_path / "a.ppm").write_bytes(b"P6 8 6 65535\n" + b"".join(rows))
    for path in tmp_path.iterdir():
        assert_array_equal(formats.read(path).values, values, strict=True)
    opaque = np.dstack([values[..., 0], WIDE | 65535]).astype(">u2")
    (tmp_path / "a.png").write_bytes(png(8, 6, 16, 4, [row.tobytes() for row in opaque]))
    assert_array_equal(formats.read(tmp_path / "a.png").values, values[..., :1], strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0), (90, 0)])
def test_a_drawing_shows_against_its_ground(tmp_path, suffix, ink, ground):
    layer, expected = np.zeros((6, 8, 4), np.uint8), np.full((6, 8, 3), ground, np.uint8)
    layer[2], expected[2] = (ink, ink, ink, 255), ink
    layer[4, 4], expected[4, 4] = (255, 0, 0, 255), (255, 0, 0)
    Image.fromarray(layer).save(path := tmp_path / f"a.{suffix}")
    assert_reads_as(path, expected)


def test_a_fourth_image_in_a_png_is_kept(tmp_path):
    Image.fromarray(values := np.dstack([COLOUR, GREY])).save(tmp_path / "a.png")
    assert_array_equal(formats.read(tmp_path / "a.png").values, values)
    assert_reads_as(tmp_path / "a.png", (COLOUR * (GREY[..., None] / 255)).round().astype("u1"))


def test_fax_compression(tmp_path):
    Image.fromarray(GREY > 99).save(tmp_path / "a.tif", compression="group4")
    assert_reads_as(tmp_path / "a.tif", (GREY > 99) * np.uint8(255))


def test_damaged_exif_leaves_the_pixels(tmp_path, recwarn):
    Image.fromarray(GREY).save(tmp_path / "clean.jpg")
    clean = np.asarray(Image.open(tmp_path / "clean.jpg"))
    # The orientation is 3, and the resolution is text where a fraction belongs.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x112, 3, 1, 3, 0x11A, 2, 4, b"abc", 0)
    start = b"Exif\0\0II*\0\x08\0\0\0"
    for exif, turns in ((b"Exif\0\0nonsense", 0), (start + tags[:9], 0), (start + tags, 2)):
        Image.fromarray(GREY).save(tmp_path / "a.jpg", exif=exif)
        assert_reads_as(tmp_path / "a.jpg", np.rot90(clean, turns))
    assert not recwarn


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100} if suffix == "jpg" else {}
    Image.fromarray(np.rot90(GREY, turns)).save(tmp_path / f"a.{suffix}", exif=exif, **options)
    found = Preprocessing(1, (6, 8))(tmp_path / f"a.{suffix}")[0].numpy() * 255
    np.testing.assert_allclose(found, GREY, atol=3 if suffix == "jpg" else 1e-3)


@pytest.mark.parametrize("shape", [(20, 40), (2, 4), (8, 16, 16), (2, 4, 4)])
def test_resizing_keeps_the_aspect_ratio(shape):
    expected = torch.zeros(1, *[8] * len(shape))
    expected[:, 2:6] = 1
    found = Preprocessing(1, expected.shape[1:])(np.full(shape, 255, np.uint8))
    torch.testing.assert_close(found, expected)


def test_shrinking_averages_fine_detail():
    stripes = np.tile(np.uint8([255, 0, 0, 0]), (32, 8))
    assert Preprocessing(1, (8, 8))(stripes).mean() == pytest.approx(0.25, abs=0.01)


def test_colour_becomes_luma_for_a_grey_model():
    image = Image.fromarray(COLOUR)
    found = Preprocessing(1, (6, 8))(image)[0] * 255
    np.testing.assert_allclose(found, np.asarray(image.convert("L")), atol=0.51)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "damaged"),
        (png(8, 6, 8, 0, [row.tobytes() for row in GREY])[:60], "truncated"),
        (png(9000, 9000, 8, 0, []), "over the limit"),
        (png(10**6, 10**6, 8, 0, []), "over the limit"),
    ],
    ids=range(5),
)
def test_a_bad_image_is_named(tmp_path, content, cause):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.png: .*{cause}"):
        Preprocessing(1, (6, 8))(tmp_path / "bad.png")


@pytest.mark.parametrize(("name", "cause"), [("a.tif", "is a volume"), ("a.gif", "several frames")])
def test_a_stack_is_not_taken_for_its_first_frame(tmp_path, name, cause):
    frames = [Image.fromarray(GREY // divisor) for divisor in (1, 2, 3)]
    frames[0].save(tmp_path / name, save_all=True, append_images=frames[1:])
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        Preprocessing(1, (6, 8))(tmp_path / name)
