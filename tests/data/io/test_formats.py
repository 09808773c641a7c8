"""NIfTI, DICOM and FITS, and what holds for every format."""

import gzip
import itertools
import sys
import threading
import warnings

import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.dataset import Dataset

from sanain_fast.data.io import formats, libraries
from tests.data.saving import AXIAL, noise, save_dicom, save_itk, save_nifti, save_series

VOLUME = noise((4, 5, 6), "i2")
SPACING = (0.5, 1.0, 2.5)


def assert_is_the_volume(path, expected=VOLUME):
    raster = formats.read(path)
    assert raster.axes == 3 and raster.spacing == pytest.approx(SPACING)
    assert_array_equal(raster.values[..., 0], expected)


def refusal(path):
    with pytest.raises(ValueError) as caught:
        formats.read(path)
    message = str(caught.value)
    assert message.startswith(str(path)) and message.count(str(path) + ":") == 1
    assert "\n" not in message
    return message


def test_nifti_in_any_of_the_48_orientations_is_the_same_volume(tmp_path):
    for order in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            stored = VOLUME[tuple(slice(None, None, sign) for sign in signs)].transpose(order)
            steps = np.diag(np.multiply(SPACING, signs))[:, order]
            assert_is_the_volume(save_nifti(tmp_path / "a.nii.gz", stored, steps))


def test_nifti_scaling_units_bands_and_slices(tmp_path):
    image = nibabel.Nifti2Image(VOLUME, np.diag([*np.multiply(SPACING, 1000), 1]))
    image.header.set_slope_inter(0.5, -7)
    image.header.set_xyzt_units("micron", "sec")
    image.to_filename(path := tmp_path / "a.nii")
    assert_is_the_volume(path, VOLUME / 2 - 7)

    image = nibabel.Nifti1Image(VOLUME, None)  # with no orientation, nothing is mirrored
    image.header.set_zooms(SPACING)
    image.to_filename(path)
    assert_is_the_volume(path)

    bands = noise((4, 5, 6, 2), "f4")
    assert_array_equal(formats.read(save_nifti(path, bands)).values, bands)
    plane = formats.read(save_nifti(path, VOLUME[..., :1]))
    assert plane.axes == 2
    assert_array_equal(plane.values, VOLUME[..., :1])
    assert "complex64 values" in refusal(save_nifti(path, VOLUME.astype("c8")))


def test_a_dicom_series_is_the_volume_that_its_nifti_is(tmp_path):
    assert_is_the_volume(save_series(tmp_path / "axial", VOLUME, SPACING))
    scaled = save_series(tmp_path / "ct", VOLUME, SPACING, RescaleSlope=2, RescaleIntercept=-1024)
    assert_is_the_volume(scaled, VOLUME * 2.0 - 1024)
    for right in range(4):  # rows run down from the top, and columns to the back
        save_dicom(
            tmp_path / "sagittal" / f"{right}.dcm",
            VOLUME[right, ::-1, ::-1].T,
            ImagePositionPatient=[-0.5 * right, 0, 0],
            ImageOrientationPatient=[0, 1, 0, 0, 0, -1],
            PixelSpacing=[2.5, 1],
        )
    assert_is_the_volume(tmp_path / "sagittal")


def test_the_frames_of_one_dicom_file_have_their_own_places_and_scales(tmp_path):
    def groups(**sequences):
        group = Dataset()
        for name, attributes in sequences.items():
            setattr(group, name, [item := Dataset()])
            item.update(attributes)
        return group

    shared = groups(
        PlaneOrientationSequence={"ImageOrientationPatient": list(AXIAL)},
        PixelMeasuresSequence={"PixelSpacing": [1, 0.5]},
    )
    own = [
        groups(
            PlanePositionSequence={"ImagePositionPatient": [0, 0, -2.5 * frame]},
            PixelValueTransformationSequence={"RescaleSlope": 1, "RescaleIntercept": frame},
        )
        for frame in range(6)
    ]
    path = save_dicom(
        tmp_path / "a.dcm",
        np.flip(VOLUME).T,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=own,
    )
    assert_is_the_volume(path, VOLUME + np.arange(6.0)[::-1])


def test_a_series_that_is_no_volume_says_why(tmp_path):
    folder = save_series(tmp_path, VOLUME)
    place = {"ImagePositionPatient": [0, 0, 7], "ImageOrientationPatient": list(AXIAL)}
    for change, cause in (
        ({}, "from 1 to 2 mm apart; is one missing?"),
        ({"ImagePositionPatient": [0, 0, 5]}, "at one position"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "not parallel"),
        ({"SeriesInstanceUID": "1.2.4"}, "holds 2 series"),
    ):
        save_dicom(folder / "more", VOLUME[..., 0].T, **place | change)
        assert cause in refusal(folder)


def test_dicom_polarity_colour_and_padding(tmp_path):
    grey, colour, path = noise((5, 6), "u2") >> 4, noise((5, 6, 3), "u1"), tmp_path / "a.dcm"
    save_dicom(path, 4095 - grey, "MONOCHROME1", BitsStored=12, HighBit=11)
    assert_array_equal(formats.read(path).values[..., 0], grey)
    assert_array_equal(formats.read(save_dicom(path, colour, "RGB")).values, colour)
    raster = formats.read(save_dicom(path, np.int16([[5, -2000]]), PixelPaddingValue=-2000))
    assert raster.missing.ravel().tolist() == [False, True]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i8", "f4", "f8"])
def test_fits_keeps_every_bit(tmp_path, dtype):
    values = noise((5, 6), dtype)
    fits.writeto(path := tmp_path / "a.fits.gz", values[None, None])
    assert_array_equal(formats.read(path).values[..., 0], values)


@pytest.mark.parametrize(("blank", "scale", "zero"), [(0, 1, 0), (-5, 0.25, 100), (-5, 1, 32768)])
def test_fits_scaling_and_blank_pixels(tmp_path, blank, scale, zero):
    unit = fits.PrimaryHDU(np.int16([[1, blank], [-300, 7]]))
    unit.header.update(BLANK=blank, BSCALE=scale, BZERO=zero)
    unit.writeto(path := tmp_path / "a.fits")
    raster = formats.read(path)
    gaps = raster.gaps(None)
    assert gaps.ravel().tolist() == [False, True, False, False]
    assert_allclose(raster.values[~gaps], np.array([1, -300, 7]) * scale + zero)


def test_fits_extensions_are_bands_and_tables_are_not_images(tmp_path):
    table = fits.BinTableHDU.from_columns([fits.Column("a", "E", array=[1.0])])
    units = [fits.PrimaryHDU(), table, fits.CompImageHDU(VOLUME[0]), fits.ImageHDU(VOLUME[1])]
    fits.HDUList(units).writeto(tmp_path / "a.fits")
    assert_array_equal(formats.read(tmp_path / "a.fits").values, np.dstack(VOLUME[:2]))
    fits.HDUList([fits.PrimaryHDU(), table]).writeto(tmp_path / "b.fits")
    assert "holds no image" in refusal(tmp_path / "b.fits")


def test_a_fits_sample_is_one_detectors_science_plane(tmp_path):
    path, planes, units = tmp_path / "a.fits", noise((2, 3, 5, 6), "f4"), [fits.PrimaryHDU()]
    for chip, own in enumerate(planes, 1):
        names = zip(("SCI", "ERR", "DQ"), own, strict=True)
        units += [fits.ImageHDU(plane, name=name, ver=chip) for name, plane in names]
    fits.HDUList(units).writeto(path)
    raster = formats.read(path)
    assert_array_equal(raster.values, planes[0, 0, ..., None])
    assert raster.unread == (f"{path}[SCI,2]",)
    for part, plane in (("SCI,2", planes[1, 0]), ("4", planes[1, 0]), ("err", planes[0, 1])):
        named = formats.read(f"{path}[{part}]")
        assert_array_equal(named.values, plane[..., None])
        assert not named.unread
    assert formats.stem(tmp_path / "a.fits.gz[SCI,2]") == "a_SCI_2"
    assert "no extension [SCI,3], only [PRIMARY] [SCI,1]" in refusal(f"{path}[SCI,3]")


@pytest.mark.parametrize(
    ("name", "cards", "bands"),
    [
        ("R", {}, 2),
        ("R", {"CRPIX1": 0.4}, 2),
        ("G", {"FILTER": "r"}, 2),
        ("R", {"CRVAL2": 2.1}, 1),
        ("R", {"CRPIX1": -2048}, 1),
        ("R", {"CCDNUM": 2}, 1),
        ("CCD2", {}, 1),
    ],
)
def test_fits_extensions_are_bands_only_if_they_show_one_sky(tmp_path, name, cards, bands):
    sky = {"CRVAL1": 150, "CRVAL2": 2, "CD1_1": -1e-4, "CD2_2": 1e-4, "CCDNUM": 1}
    units = [
        fits.ImageHDU(VOLUME[2], name="G_VARIANCE"),
        fits.ImageHDU(VOLUME[0], fits.Header(sky), "G"),
        fits.ImageHDU(VOLUME[1], fits.Header(sky | cards), name),
    ]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(tmp_path / "a.fits")
    raster = formats.read(tmp_path / "a.fits")
    assert_array_equal(raster.values, np.dstack(VOLUME[:bands]))
    assert len(raster.unread) == 2 - bands


WRITERS = {
    "a.tif": tifffile.imwrite,
    "a.nii": save_nifti,
    "a.nii.gz": save_nifti,
    "a.fits": fits.writeto,
    "a.dcm": save_dicom,
    "a.npy": np.save,
    "a.nrrd": save_itk,
    "a.mha": save_itk,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_bad_file_gets_one_line(tmp_path, name, capfd, recwarn):
    WRITERS[name](path := tmp_path / name, noise((40, 50, 60), "i2"))
    path.write_bytes(path.read_bytes()[:100_000])
    refusal(path)
    path.write_text("<html>" * 200)
    refusal(path)
    path.write_text("")
    assert "the file is empty" in refusal(path)
    assert capfd.readouterr().err == "" and not recwarn


def test_sizes_are_refused_from_headers(tmp_path):
    """None of these files holds its values, so decoding one would fail in another way."""
    header = nibabel.Nifti1Header()
    header.set_data_shape((600, 600, 600))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    cards = fits.PrimaryHDU(VOLUME).header
    cards.update(NAXIS1=600, NAXIS2=600, NAXIS3=600)
    (tmp_path / "a.fits").write_text(cards.tostring())
    save_dicom(tmp_path / "a.dcm", VOLUME[0], Rows=9000, Columns=9000)
    for index in range(3):
        save_dicom(tmp_path / "series" / f"{index}.dcm", VOLUME[0], Rows=7000, Columns=7000)
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[name].overwrite(9000)
    for path in tmp_path.iterdir():
        assert "over the limit" in refusal(path)


@pytest.mark.parametrize("name", ["a.nii", "a.fits", "a.dcm"])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name):
    WRITERS[name](path := tmp_path / name, VOLUME)
    for module in ("nibabel", "astropy.io.fits", "pydicom"):
        monkeypatch.setitem(sys.modules, module, None)
    assert 'pip install "sanain-fast[science]"' in refusal(path)


def test_content_outranks_the_suffix(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.jpg", VOLUME[0])
    assert_array_equal(formats.read(path).values[..., 0], VOLUME[0])


def test_readers_that_overlap_leave_the_warning_filters_alone():
    before, entered, leave = list(warnings.filters), threading.Event(), threading.Event()

    def second():
        with libraries.without_warnings():
            entered.set()
            leave.wait()

    with libraries.without_warnings():
        (thread := threading.Thread(target=second)).start()
        entered.wait()
    leave.set()
    thread.join()
    assert warnings.filters == before
