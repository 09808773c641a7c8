"""Runs of formats 1 and 2 go on reading files as a viewer shows them."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_array_equal
from PIL import Image

from sanain_fast.runs.migrations.displayed import DisplayedReading
from tests.data.saving import dicom_palette, noise, save_dicom, save_nifti, save_series

GREY, TABLE = noise((6, 8), "u1"), noise((256, 3), "u1", 1)


def assert_shows(path, expected, flattened=False):
    raster = DisplayedReading()(path)
    assert_array_equal(raster.values, np.atleast_3d(expected))
    assert raster.flattened == flattened and raster.alternative is None


def test_tables_and_polarity_are_applied(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, GREY, imagej=True, colormap=TABLE.T.astype("u2") * 256)
    assert_shows(path, TABLE[GREY])
    imagej = {"photometric": "miniswhite", "description": "ImageJ=1.54f\n", "metadata": None}
    tifffile.imwrite(path, GREY, **imagej)
    assert_shows(path, 255 - GREY)
    tifffile.imwrite(path, GREY.astype("f4"), **imagej)
    assert_shows(path, 1.0 - GREY)
    assert_shows(save_dicom(tmp_path / "a.dcm", GREY, "MONOCHROME1", Modality="CT"), 255 - GREY)
    counts = save_dicom(path, GREY, "PALETTE COLOR", Modality="NM", **dicom_palette(TABLE))
    assert_shows(counts, TABLE[GREY].astype("u2") * 257)
    volume = noise((3, 4, 5), "u1")
    save_series(tmp_path / "ct", volume, PhotometricInterpretation="MONOCHROME1", Modality="CT")
    assert_shows(tmp_path / "ct", 255 - volume[..., None])


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_fourth_band_is_multiplied_into_the_others(tmp_path, suffix):
    values = noise((6, 8, 4), "u1")
    Image.fromarray(values).save(path := tmp_path / f"a.{suffix}")
    assert_shows(path, (values[..., :3] * (values[..., 3:] / 255)).round(), flattened=True)


def test_the_kinds_of_alpha_in_a_tiff(tmp_path):
    values, path = noise((6, 8, 4), "u2"), tmp_path / "a.tif"
    values[..., 3] = 65535 * (np.arange(8) > 0)
    tifffile.imwrite(path, values, photometric="rgb", extrasamples=["unspecified"])
    assert_shows(path, values)
    tifffile.imwrite(path, values, photometric="rgb", extrasamples=["unassalpha"])
    assert_shows(path, values[..., :3] * (values[..., 3:] > 0), flattened=True)
    values[..., 3] = 40000
    tifffile.imwrite(path, values, photometric="rgb", extrasamples=["assocalpha"])
    assert_shows(path, values[..., :3])


def test_all_fits_extensions_of_one_shape_are_bands(tmp_path):
    planes = noise((4, 6, 8), "f4")
    units = [
        fits.ImageHDU(x, name=name) for x, name in zip(planes, ["SCI", "ERR"] * 2, strict=True)
    ]
    fits.HDUList([fits.PrimaryHDU(), *units, fits.ImageHDU(GREY.T)]).writeto(tmp_path / "a.fits")
    assert_shows(tmp_path / "a.fits", np.dstack(planes))


def test_a_nifti_slice_runs_to_the_right_and_the_front(tmp_path):
    assert_shows(save_nifti(tmp_path / "a.nii", GREY[..., None], (-1, -1, 1)), GREY[::-1, ::-1])
