"""DICOM as scanners write it: uneven slices, scouts, compression and display tables."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate

from sanain_fast.data.io import formats
from tests.data.saving import dicom_dataset, dicom_palette, noise, save_dicom, save_slices

GREY = noise((6, 8), "u1")


def ramp(heights):
    """Return slices whose value is 100 times their height."""
    return np.multiply.outer(100 * np.array(heights), np.ones((4, 5))).round().astype("i2")


@pytest.mark.parametrize(
    ("heights", "count"),
    [([0, 2.5, 5, 7.5, 12.5, 17.5, 22.5], 10), ([0, 5, 10, 11.2, 13.7, 16.2, 18.7], 8)],
)
def test_uneven_slices_are_resampled_and_keep_their_heights(tmp_path, heights, count):
    raster = formats.read(save_slices(tmp_path, ramp(heights), heights))
    assert raster.values.shape == (5, 4, count, 1) and raster.values.dtype == np.int16
    even = np.linspace(0, heights[-1], count)
    assert_allclose(raster.affine[2, 2] * np.arange(count) + raster.affine[2, 3], even, atol=1e-6)
    assert_allclose(raster.values[0, 0, :, 0], 100 * even, atol=1)
    assert raster.spacing == pytest.approx((1, 1, even[1]))
    assert set(formats.read_labels(tmp_path).values.flat) <= set(ramp(heights).flat)


@pytest.mark.parametrize("lost", [[4], [1], [3, 4, 5], [3, 5], [9]])
def test_lost_slices_are_not_made_up(tmp_path, lost):
    heights = [*range(8), 9, 11, 13, 15]
    save_slices(tmp_path, ramp(heights), heights)
    for index in lost:
        (tmp_path / f"{index}.dcm").unlink()
    with pytest.raises(ValueError, match="is one missing"):
        formats.read(tmp_path)


@pytest.mark.parametrize("series", ["1.2.3", "1.2.4"])
def test_a_scout_is_left_out(tmp_path, series):
    volume = noise((5, 6, 8), "u1")
    expected = formats.read(save_slices(tmp_path, volume, range(5))).values
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": series}
    place = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    for values in (GREY, GREY.T):
        save_dicom(tmp_path / "scout.dcm", values, **scout, **place)
        assert_array_equal(formats.read(tmp_path).values, expected)


def save_compressed(path, values, syntax, code, colour="MONOCHROME2", **attributes):
    dataset = dicom_dataset(values, colour, **attributes)
    dataset.PixelData = encapsulate([bytes(code)])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return path


@pytest.mark.parametrize("syntax", [uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless])
@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 12), ("i2", 12), ("i2", 16)])
def test_lossless_jpeg(tmp_path, syntax, dtype, bits):
    values = noise((6, 8), dtype) >> (8 * np.dtype(dtype).itemsize - bits)
    unsigned = values.view(f"u{values.itemsize}") & (2**bits - 1)
    if syntax == uid.JPEGLSLossless:
        code = imagecodecs.jpegls_encode(values.view(unsigned.dtype))
    else:
        code = imagecodecs.jpeg8_encode(unsigned, lossless=True, predictor=1, bitspersample=bits)
    path = save_compressed(tmp_path / "a.dcm", values, syntax, code, BitsStored=bits)
    assert_array_equal(formats.read(path).values[..., 0], values, strict=True)


def test_lossless_colour_and_12_bit_jpeg(tmp_path):
    path, colour = tmp_path / "a.dcm", noise((6, 8, 3), "u1")
    code = imagecodecs.jpeg8_encode(colour, lossless=True, colorspace="RGB", outcolorspace="RGB")
    save_compressed(path, colour, uid.JPEGLosslessSV1, code, "RGB")
    assert_array_equal(formats.read(path).values, colour)
    values = noise((8, 8), "u2") >> 4
    code = imagecodecs.jpeg8_encode(values, level=100, bitspersample=12)
    save_compressed(path, values, uid.JPEGExtended12Bit, code, BitsStored=12)
    assert_allclose(formats.read(path).values[..., 0].astype(int), values, atol=3)


def test_measurements_keep_their_values_and_radiographs_get_one_polarity(tmp_path):
    path, table = tmp_path / "a.dcm", noise((256, 3), "u1")
    save_dicom(path, GREY, "MONOCHROME1", Modality="CT", RescaleSlope=1, RescaleIntercept=-100)
    assert_array_equal(formats.read(path).values[..., 0], GREY - 100.0)
    save_dicom(path, GREY, "PALETTE COLOR", Modality="NM", **dicom_palette(table))
    assert_array_equal(formats.read(path).values, GREY[..., None])
    save_dicom(path, GREY, "PALETTE COLOR", Modality="US", **dicom_palette(table))
    assert_array_equal(formats.read(path).values >> 8, table[GREY])
    save_dicom(path, 255 - GREY, "MONOCHROME1", Modality="CR")
    assert_array_equal(formats.read(path).values[..., 0], GREY)
