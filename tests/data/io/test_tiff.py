import itertools
import sys

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from sanain_fast.data.io import formats
from tests.data.saving import noise

TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8")
LAYOUTS = ("contiguous", "planar", "tiled", "ome", "volume")
COMPRESSIONS = (None, "lzw", "zlib", "zstd", "packbits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def assert_holds(path, expected, axes=2):
    raster = formats.read(path)
    assert raster.axes == axes
    assert_array_equal(raster.values, expected.reshape(*expected.shape[:axes], -1), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_type_band_count_layout_and_compression_round_trips(path, layout):
    cases = itertools.product(TYPES, (1, 2, 3, 4, 13), COMPRESSIONS)
    for seed, (dtype, bands, compression) in enumerate(cases):
        rng = np.random.default_rng(seed)
        axes = 3 if layout == "volume" else 2
        values = stored = noise((*rng.integers(2, 20, axes), bands), dtype, seed)
        options = {"photometric": "rgb" if bands in (3, 4) else "minisblack"}
        options["extrasamples"] = [0] * (bands - (3 if bands in (3, 4) else 1))
        options["planarconfig"] = "separate" if layout == "planar" else "contig"
        if layout in ("planar", "ome"):
            stored = np.moveaxis(values, -1, 0)
        if layout == "ome":
            options = {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}
        elif bands == 1:
            stored, options = values[..., 0], {"photometric": "minisblack", "metadata": None}
        if layout == "ome" and dtype == "f2":
            continue  # OME has no such type
        tifffile.imwrite(
            path,
            stored,
            compression=compression,
            predictor=compression in ("lzw", "zlib") and dtype != "f2" and rng.random() < 0.5,
            byteorder=rng.choice(["<", ">"]),
            bigtiff=rng.random() < 0.3,
            tile=(16, 16) if layout == "tiled" else None,
            rowsperstrip=int(rng.integers(1, 9)),
            **options,
        )
        raster = formats.read(path)
        assert raster.axes == axes and raster.missing is None
        assert_array_equal(raster.values, values, f"{dtype} {bands} {compression}", strict=True)


def test_white_is_zero(path):
    values = noise((6, 8), "u2")
    tifffile.imwrite(path, 65535 - values, photometric="miniswhite")
    assert_holds(path, values)
    tifffile.imwrite(path, values > 999, photometric="miniswhite")
    assert_holds(path, (values <= 999) * np.uint8(255))


@pytest.mark.parametrize("kind", ["unspecified", "unassalpha", "assocalpha"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
def test_a_fourth_band_is_kept_whatever_it_is_called(path, kind, dtype):
    values = noise((6, 8, 4), dtype)
    for band in (values[..., 3].copy(), 0, 255 * (np.arange(8) > 3)):
        values[..., 3] = band
        tifffile.imwrite(path, values, photometric="rgb", extrasamples=[kind])
        assert_holds(path, values)


@pytest.mark.parametrize(("dtype", "guessed"), [("u1", 3), ("u2", 4)])
def test_the_model_decides_on_a_band_that_may_be_alpha(path, dtype, guessed):
    opaque = noise((6, 8, 4), dtype)
    opaque[..., 3] = np.iinfo(dtype).max
    for values in (opaque, opaque * (np.arange(8) > 1)[:, None], opaque * False):
        tifffile.imwrite(path, values)
        raster = formats.read(path)
        assert raster.arranged().values.shape[-1] == guessed
        assert_array_equal(raster.arranged(2, 4).values, values)
        assert raster.arranged(2, 3).values.shape[-1] == 3
        if values.any():
            assert_array_equal(raster.arranged(2, 3).values, values[..., :3])


@pytest.mark.parametrize("extra", [True, False])
def test_a_display_table_leaves_a_measurement_alone(path, monkeypatch, extra):
    if not extra:
        monkeypatch.setitem(sys.modules, "imagecodecs", None)
    values, mixed, blue = noise((6, 8), "u1"), noise((3, 256), "u2"), np.zeros((3, 256), "u2")
    blue[2] = 256 * np.arange(256)
    for table, imagej in ((blue, True), (blue, False), (mixed, True)):
        tifffile.imwrite(path, values, imagej=imagej, colormap=table)
        assert_holds(path, values)
    tifffile.imwrite(path, values, colormap=mixed)  # a picture in indexed colour
    assert_holds(path, (mixed.T >> 8).astype("u1")[values])

    inverting = {"photometric": "miniswhite", "metadata": None}
    tifffile.imwrite(path, values, description="ImageJ=1.54f\n", **inverting)
    assert_holds(path, values)
    tifffile.imwrite(path, values, **inverting)  # a scan
    assert_holds(path, 255 - values)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_signed_values_have_no_white_to_invert_from(path, dtype):
    tifffile.imwrite(path, values := noise((6, 8), dtype), photometric="miniswhite")
    assert_holds(path, values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(path, orientation):
    tifffile.imwrite(path, noise((6, 8), "u1"), extratags=[(274, "H", 1, orientation)])
    with path.open("rb") as file:
        assert_holds(path, np.asarray(Image.open(file)))


def test_stacks_are_volumes_with_their_voxel_size(path):
    values = noise((5, 6, 8, 2), "u2")
    facts = {"axes": "ZCYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite(
        path, values.transpose(0, 3, 1, 2), imagej=True, metadata=facts, resolution=(4, 2)
    )
    assert_holds(path, values, 3)
    assert formats.read(path).spacing == pytest.approx((2e-3, 0.5e-3, 0.25e-3))

    facts = {"axes": "CZYX", "PhysicalSizeZ": 3, "PhysicalSizeY": 2, "PhysicalSizeX": 900}
    facts["PhysicalSizeXUnit"] = "nm"
    tifffile.imwrite(path, np.moveaxis(values, -1, 0), ome=True, metadata=facts)
    assert_holds(path, values, 3)
    assert formats.read(path).spacing == pytest.approx((3e-3, 2e-3, 0.9e-3))

    with tifffile.TiffWriter(path) as file:  # page by page, and then a thumbnail
        for page in values[..., 0]:
            file.write(page)
        file.write(page[::2, ::2], subfiletype=1)
    assert_holds(path, values[..., 0], 3)
    assert formats.read(path).spacing is None


def test_pages_are_bands_for_a_model_that_has_as_many(path):
    values = noise((32, 30, 13), "u2")
    for stored in (values, np.moveaxis(values, -1, 0)):
        tifffile.imwrite(path, stored)
        assert_array_equal(formats.read(path).arranged(2, 13).values, values)
    with pytest.raises(ValueError, match="a volume of 13 x 32 x 30, but the model takes images"):
        formats.read(path).arranged(2, 1)


def test_gdal_no_data(path):
    values = np.float32([[1, -9999.9], [2, 3]])
    tifffile.imwrite(path, values, extratags=[(42113, "s", 0, "-9999.9")])
    assert formats.read(path).missing[..., 0].tolist() == [[False, True], [False, False]]


def test_no_part_of_a_file_is_dropped_in_silence(path, capfd):
    values = noise((5, 6, 8), "u2")
    for options in ({"imagej": True}, {"ome": True}, {"metadata": None, "compression": "zlib"}):
        tifffile.imwrite(path, values, **options)
        content = path.read_bytes()
        for length in range(4, len(content), 37):
            path.write_bytes(content[:length])
            try:
                assert_array_equal(np.sort(formats.read(path).values, None), np.sort(values, None))
            except ValueError as error:
                assert str(error).startswith(f"{path}: cannot read it as TIFF: ")
    assert capfd.readouterr().err == ""

    tifffile.imwrite(path, noise((2, 5, 6, 8), "u1"), imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(ValueError, match=r"several axes \(T = 2, Z = 5\)"):
        formats.read(path)
    with tifffile.TiffWriter(path) as file:
        file.write(values[0])
        file.write(values[0].T)
    with pytest.raises(ValueError, match="2 separate images"):
        formats.read(path)


def test_without_the_extra_plain_files_are_read_and_others_name_it(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    for values in (*(noise((6, 8), dtype) for dtype in ("u1", "u2", "f4")), noise((6, 8, 3), "u1")):
        tifffile.imwrite(path, values)
        assert_holds(path, values)
    for values, options in (
        (noise((6, 8), "i1"), {}),
        (noise((6, 8), "u4"), {}),
        (noise((6, 8), "f8"), {}),
        (noise((6, 8), "u2"), {"photometric": "miniswhite"}),
        (noise((6, 8, 3), "u2"), {}),
        (noise((6, 8, 4), "u1"), {"extrasamples": [0]}),
        (noise((5, 6, 8), "u1"), {}),
    ):
        tifffile.imwrite(path, values, **options)
        with pytest.raises(ValueError, match=r"a\.tif: .*sanain-fast\[science\]"):
            formats.read(path)
