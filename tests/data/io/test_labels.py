"""A mask's stored values are its labels, whatever a viewer would make of them."""

import sys

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_array_equal
from PIL import Image

from sanain_fast.data.io import formats, maps
from sanain_fast.data.io.raster import Map, Raster
from tests.data.saving import dicom_palette, noise, save_dicom, save_series

CODES = np.uint8([[0, 10, 40, 0], [50, 80, 0, 255], [10, 10, 0, 0]])
TABLE = noise((256, 3), "u1")
TABLE[50] = TABLE[40]


def assert_labels(path, expected=CODES, palette=None):
    raster = formats.read_labels(path).arranged()
    assert_array_equal(raster.values, np.atleast_3d(expected), strict=True)
    assert_array_equal(raster.palette, palette)


@pytest.mark.parametrize("extra", [True, False])
def test_tiff(tmp_path, monkeypatch, extra):
    if not extra:
        monkeypatch.setitem(sys.modules, "imagecodecs", None)
    tifffile.imwrite(path := tmp_path / "a.tif", CODES, photometric="miniswhite")
    assert_labels(path)
    tifffile.imwrite(path, CODES, colormap=TABLE.T.astype("u2") * 257)
    assert_labels(path, palette=TABLE)
    for photometric in ("miniswhite", "minisblack"):
        tifffile.imwrite(path, CODES > 0, photometric=photometric)
        assert_labels(path, (CODES > 0).astype("u1"))
    Image.fromarray(CODES > 0).save(path, compression="group4")
    assert_labels(path, (CODES > 0).astype("u1"))


@pytest.mark.parametrize("suffix", ["png", "bmp", "gif"])
def test_pictures_with_a_palette(tmp_path, suffix):
    image = Image.fromarray(CODES)
    image.putpalette(TABLE.tobytes())
    image.save(path := tmp_path / f"a.{suffix}", optimize=False, transparency=10)
    assert_labels(path, palette=TABLE)


def test_dicom(tmp_path):
    assert_labels(save_dicom(tmp_path / "a.dcm", CODES, "MONOCHROME1"))
    path = save_dicom(tmp_path / "a.dcm", CODES, "PALETTE COLOR", **dicom_palette(TABLE))
    assert_labels(path, palette=TABLE)
    volume = np.dstack([CODES, CODES + 1])
    folder = save_series(tmp_path / "series", volume, PhotometricInterpretation="MONOCHROME1")
    assert_labels(folder, volume[..., None])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_colours_stay_colours_and_unpainted_pixels_are_0(tmp_path, suffix):
    path, painted = tmp_path / f"a.{suffix}", CODES > 0
    Image.fromarray(TABLE[CODES]).save(path)
    assert_labels(path, TABLE[CODES])
    Image.fromarray(np.dstack([TABLE[CODES], painted * np.uint8(128)])).save(path)
    assert_labels(path, TABLE[CODES] * painted[..., None])
    Image.fromarray(np.dstack([CODES * 0, painted * np.uint8(255)])).save(path)
    assert_labels(path, painted * np.uint8(255))


def test_arranging_keeps_the_palette():
    assert_array_equal(Raster(CODES, palette=TABLE).arranged().palette, TABLE)


@pytest.mark.parametrize("name", ["a.tif", "a.fits"])
@pytest.mark.parametrize(("dtype", "no_data"), [("u1", 0), ("u2", 255), ("i2", 255), ("i4", 10)])
def test_no_data_is_written_and_read(tmp_path, name, dtype, no_data):
    source, values = tmp_path / name, CODES.astype(dtype)
    (tifffile.imwrite if name == "a.tif" else fits.writeto)(source, CODES)
    suffix, write = maps.writer(source, 2, values.dtype)
    content = Map(values, formats.read(source), source, no_data=no_data)
    write(path := tmp_path / f"mask{suffix}", content)
    raster = formats.read_labels(path)
    assert raster.values.dtype.name == values.dtype.name
    assert_array_equal(raster.values[..., 0], values)
    assert_array_equal(raster.missing[..., 0], values == no_data)


def test_no_data_is_a_pngs_transparent_value(tmp_path):
    Image.fromarray(CODES).save(source := tmp_path / "a.png")
    _, write = maps.writer(source, 2, CODES.dtype)
    write(path := tmp_path / "mask.png", Map(CODES, formats.read(source), source, no_data=255))
    with Image.open(path) as image:
        assert image.info["transparency"] == 255
    assert_labels(path)
