"""A written map lies on its sample, pixel for pixel, and keeps its geometry."""

import itertools
import sys

import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image

from sanain_fast.data.io import formats, maps, raster
from sanain_fast.data.io.formats import nifti, picture
from sanain_fast.data.io.raster import Map
from sanain_fast.runs.migrations.displayed import DisplayedReading
from tests.data.saving import geotiff_tags, noise, save_dicom, save_slices
from tests.tasks.shapes import blocks, save


def mapped(source, dtype=np.uint8, palette=None):
    """Write the sample's own values as its map, and check that they are read back."""
    own = formats.read(source).arranged()
    values = own.values[..., 0].astype(dtype)
    suffix, write = maps.writer(source, values.ndim, values.dtype)
    write(path := source.with_name("map" + suffix), Map(values, own, source, palette))
    written = formats.read_labels(path).arranged()
    assert np.array_equal(written.values, values[..., None])
    assert palette is None or np.array_equal(written.palette[:256], palette)
    return path


@pytest.mark.parametrize(
    ("name", "of_mask", "of_variance"),
    [
        ("a.png", ".png", ".tif"),
        ("a.JPG", ".png", ".tif"),
        ("a.bmp", ".bmp", ".tif"),
        ("a.tiff", ".tiff", ".tiff"),
    ],
)
def test_pictures(tmp_path, name, of_mask, of_variance):
    source = save(tmp_path / name, blocks(0, (9, 14))[0])
    assert (mapped(source).suffix, mapped(source, np.float32).suffix) == (of_mask, of_variance)
    mapped(source, np.uint16)
    mapped(source, palette=np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8))


@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 1, 7), (5, 6)])
def test_nifti_in_every_orientation(tmp_path, shape):
    stored = np.random.default_rng(0).integers(0, 100, shape).astype(np.int16)
    for order, signs in zip(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3), strict=False
    ):
        affine = np.eye(4)
        affine[:3] = np.column_stack([(np.diag([0.5, 1, 3]) * signs)[:, order], [4, 5, 6]])
        nibabel.save(image := nibabel.Nifti1Image(stored, affine), tmp_path / "a.nii.gz")
        written = nibabel.load(mapped(tmp_path / "a.nii.gz"))
        assert np.array_equal(written.dataobj, stored) and written.get_data_dtype() == np.uint8
        assert np.array_equal(written.affine, affine)
        assert written.header.get_zooms() == image.header.get_zooms()


def test_a_large_scaled_nifti_has_the_same_values_in_half_the_memory(tmp_path, monkeypatch):
    image = nibabel.Nifti1Image(np.arange(60, dtype=np.int16).reshape(3, 4, 5), np.eye(4))
    image.header.set_slope_inter(0.5, -1024)
    nibabel.save(image, path := tmp_path / "a.nii")
    small = formats.read(path).values
    monkeypatch.setattr(nifti, "_LARGE", 10)
    assert np.array_equal(large := formats.read(path).values, small) and large.dtype == np.float32
    mapped(path, np.float32)


def test_tiff_keeps_its_place_and_its_voxels(tmp_path):
    scale = (33550, "d", 3, (10.0, 10.0, 0.0), True), (34737, "s", 0, "WGS 84|", True)
    tifffile.imwrite(tmp_path / "a.tif", blocks(0)[0], extratags=scale)
    with tifffile.TiffFile(mapped(tmp_path / "a.tif")) as file:
        assert [file.pages.first.tags[tag[0]].value for tag in scale] == [t[3] for t in scale]
    facts = {"axes": "ZYX", "spacing": 2, "unit": "um"}
    stack = blocks(0, (3, 7, 8))[0]
    tifffile.imwrite(tmp_path / "b.tif", stack, imagej=True, resolution=(4, 2), metadata=facts)
    assert formats.read(mapped(tmp_path / "b.tif")).spacing == pytest.approx((2e-3, 5e-4, 2.5e-4))


VALUES = noise((6, 9), "u1")


@pytest.fixture(params=["with the extra", "without"])
def either_way(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setitem(sys.modules, "imagecodecs", None)


def tags_of(path):
    with tifffile.TiffFile(path) as file:
        return {tag.code: tag.value for tag in file.pages.first.tags}


@pytest.mark.parametrize("form", [{"byteorder": ">"}, {"bigtiff": True}])
def test_a_geotiff_keeps_its_tags_in_any_byte_order(tmp_path, form, either_way):
    tags = [*geotiff_tags(), (50844, "d", 92, tuple(range(92))), (34737, "s", 0, "UTM 33|")]
    tifffile.imwrite(tmp_path / "a.tif", VALUES, extratags=tags, **form)
    written = tags_of(mapped(tmp_path / "a.tif"))
    assert [written[tag[0]] for tag in tags] == [tag[3] for tag in tags]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_tiff_keeps_its_stored_grid(tmp_path, orientation, either_way):
    tags = [*geotiff_tags(), (274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "a.tif", VALUES, extratags=tags)
    assert np.array_equal(tifffile.imread(mapped(tmp_path / "a.tif")), VALUES)


def test_a_tiff_keeps_its_pixel_size(tmp_path, either_way):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, VALUES, imagej=True, resolution=(4, 2.5), metadata={"unit": "um"})
    with tifffile.TiffFile(mapped(path)) as file:
        assert (file.pages.first.resolution, file.imagej_metadata["unit"]) == ((4, 2.5), "um")
    tifffile.imwrite(path, VALUES, resolution=(40, 50), resolutionunit="centimeter")
    with tifffile.TiffFile(mapped(path, np.float32)) as file:
        assert (file.pages.first.resolution, file.pages.first.resolutionunit) == ((40, 50), 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32])
@pytest.mark.parametrize("form", ["ome", "imagej"])
def test_a_stack_keeps_its_voxels_beside_a_palette(tmp_path, form, dtype):
    sizes = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.25}
    facts = {"axes": "ZYX"} | (sizes if form == "ome" else {"spacing": 2, "unit": "um"})
    source, stack, palette = tmp_path / "a.tif", noise((3, 6, 9), "u1"), noise((256, 3), "u1")
    tifffile.imwrite(source, stack, metadata=facts, resolution=(4, 2), **{form: True})
    written = formats.read_labels(mapped(source, dtype, None if dtype == np.int32 else palette))
    assert written.spacing == pytest.approx((2e-3, 5e-4, 2.5e-4))


@pytest.mark.parametrize(
    ("name", "beside"), [("a.tif", "a.tfw"), ("a.jpg", "a.JGW"), ("a.png", "a.wld")]
)
def test_a_world_file_goes_into_the_maps_own_tags(tmp_path, name, beside, either_way):
    Image.fromarray(VALUES).save(source := tmp_path / name)
    (tmp_path / beside).write_text("10\n0\n0\n-10\n500005\n3999995\n")
    written = tags_of(mapped(source))
    assert (written[33550], written[33922]) == ((10, 10, 0), (0, 0, 0, 5e5, 4e6, 0))
    (tmp_path / beside).write_text("8\n6\n4\n-2\n106\n202\n")
    assert tags_of(mapped(source))[34264][:8] == (8, 4, 0, 100, 6, -2, 0, 200)
    assert {path.name for path in tmp_path.iterdir()} == {name, beside, "map.tif"}


def test_what_places_a_sample_and_is_not_kept_is_named(tmp_path):
    Image.fromarray(VALUES).save(source := tmp_path / "a.png")
    (notes := tmp_path / "a.png.aux.xml").write_text("<PAMDataset><Metadata/></PAMDataset>")
    assert maps.left_behind(source) == []
    notes.write_text("<PAMDataset><SRS>EPSG:32633</SRS></PAMDataset>")
    (tmp_path / "a.prj").touch()
    assert maps.left_behind(source) == [tmp_path / "a.prj", notes]


def test_pictures_and_radiographs_keep_their_pixel_size(tmp_path):
    Image.fromarray(VALUES).save(tmp_path / "a.jpg", dpi=(254, 127))
    save_dicom(tmp_path / "a.dcm", VALUES, ImagerPixelSpacing=[0.2, 0.1])
    for name in ("a.jpg", "a.dcm"):
        with Image.open(mapped(tmp_path / name)) as image:
            assert image.info["dpi"] == pytest.approx((254, 127))


def value_at(image, affine, place):
    """Return the voxel at a place in DICOM's coordinates, which must be a voxel's centre."""
    index = np.linalg.solve(affine, [-place[0], -place[1], place[2], 1])[:3]
    assert np.allclose(index, index.round(), atol=1e-3) and index.min() > -0.5
    return image.dataobj[tuple(index.round().astype(int))]


def test_a_tilted_series_has_its_true_place_and_one_that_itk_takes(tmp_path):
    stack, (cos, sin) = noise((5, 6, 9), "u1"), (np.cos(0.26), np.sin(0.26))
    source = save_slices(tmp_path / "head", stack, range(0, 10, 2), (1, 0, 0, 0, cos, -sin))
    image = nibabel.load(mapped(source))
    rigid, code = image.header.get_qform(coded=True)
    assert code == 1
    for k, row, column in ((0, 0, 0), (4, 5, 8), (3, 1, 6)):
        in_plane = np.array([3 + column, 4 + row * cos, -row * sin])
        true, squared = in_plane + 2 * k * np.eye(3)[2], in_plane + 2 * k * np.array([0, sin, cos])
        assert value_at(image, image.affine, true) == stack[k, row, column]
        assert value_at(image, rigid, squared) == stack[k, row, column]


def test_the_map_of_an_uneven_series_lies_on_every_slice(tmp_path):
    stack, heights = noise((6, 6, 9), "u1"), [10, 11, 12, 14, 16, 18]
    image = nibabel.load(mapped(save_slices(tmp_path / "head", stack, heights)))
    assert [value_at(image, image.affine, (10, 6, z)) for z in heights] == stack[:, 2, 7].tolist()


def test_the_map_of_a_dicom_slice_lies_on_it(tmp_path):
    place = {"ImagePositionPatient": [3, 4, 5], "ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
    source = save_dicom(tmp_path / "a.dcm", VALUES, PixelSpacing=[0.5, 2], **place)
    image = nibabel.load(mapped(source))
    assert np.array_equal(image.dataobj[..., 0], VALUES.T)
    assert value_at(image, image.affine, (3, 4 + 2 * 7, 5 - 0.5 * 2)) == VALUES[2, 7]


def test_a_run_of_an_older_format_writes_a_slice_back_as_it_read_it(tmp_path):
    nibabel.Nifti1Image(VALUES, np.diag([-1, 2, 1, 1])).to_filename(source := tmp_path / "a.nii")
    own = DisplayedReading()(source)
    _, write = maps.writer(source, 2, VALUES.dtype)
    write(tmp_path / "map.nii", Map(own.values[..., 0], own, source))
    assert np.array_equal(nibabel.load(tmp_path / "map.nii").dataobj, VALUES)


def test_a_fits_map_has_its_own_detectors_coordinates_and_distortion(tmp_path):
    chips = [fits.ImageHDU(VALUES + n, fits.Header({"CRVAL1": n}), "SCI", ver=n) for n in (1, 2)]
    table = fits.ImageHDU(noise((3, 3), "f4"), name="WCSDVARR")
    fits.HDUList([fits.PrimaryHDU(), *chips, table]).writeto(tmp_path / "a.fits")
    with fits.open(mapped(tmp_path / "a.fits[SCI,2]")) as units:
        assert units[0].header["CRVAL1"] == 2
        assert np.array_equal(units["WCSDVARR"].data, table.data)


def test_fits_keeps_its_coordinates(tmp_path):
    fits.writeto(tmp_path / "a.fits", blocks(0)[0].astype(np.uint16), fits.Header({"CRVAL1": 83.6}))
    assert fits.getheader(mapped(tmp_path / "a.fits"))["CRVAL1"] == 83.6


def test_a_picture_is_read_in_strips_and_a_larger_one_only_for_tiles(tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(0, 256, (11, 7, 3), np.uint8)
    monkeypatch.setattr(picture, "_STRIP", 20)
    assert np.array_equal(picture.from_pillow(Image.fromarray(values)).values, values)
    with raster.for_tiles():
        raster.check_size((10_000, 10_000, 3), 10**8)
    with pytest.raises(ValueError, match="over the limit"):
        raster.check_size((10_000, 10_000, 3), 10**8)
