"""A mask is joined to its image by their places, and refused if it lies elsewhere."""

import itertools

import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from sanain_fast.data.io import formats
from sanain_fast.data.masks.alignment import aligned
from tests.data.saving import AXIAL, geotiff_tags, noise, read, save_dicom, save_slices

CUBE, SQUARE, OBLONG = noise((6, 6, 6), "u1"), noise((6, 6), "u1"), noise((5, 7), "u1")
TO_RAS = np.diag([-1.0, -1, 1, 1])
SCAN = np.array([[-0.8, 0.1, 0, 90], [0.1, 0.8, 0, -120], [0, 0, 2.5, 33], [0, 0, 0, 1]])
ORDERS = [
    np.column_stack([axes, signs])
    for axes in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nifti(name, values, affine):
    nibabel.Nifti1Image(values, affine).to_filename(name)
    return name


def moved(affine, by):
    return affine @ nibabel.affines.from_matvec(np.eye(3), by)


def join(image_path, mask_path):
    image = formats.read(image_path).arranged()
    mask = formats.read_labels(mask_path).arranged(image.axes, 1)
    return image, aligned(image, mask, str(mask_path))


def assert_joined(image_path, mask_path):
    """Each mask here holds its image's own values."""
    image, mask = join(image_path, mask_path)
    assert_array_equal(mask.values, image.values)


def assert_refused(image_path, mask_path, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        join(image_path, mask_path)
    assert str(mask_path) in str(caught.value)


@pytest.mark.parametrize(
    "cosines", [AXIAL, (0, 1, 0, 0, 0, -1), (-1, 0, 0, 0, -1, 0), (0, 0.6, 0.8, 1, 0, 0)]
)
def test_a_dicom_slice_and_a_nifti_mask_in_any_order(tmp_path, cosines):
    place = {"ImagePositionPatient": [3, 4, 5], "ImageOrientationPatient": list(cosines)}
    image = save_dicom(tmp_path / "a.dcm", SQUARE, PixelSpacing=[0.5, 0.7], **place)
    along, down = np.reshape(cosines, (2, 3))
    steps = np.column_stack([0.7 * along, 0.5 * down, np.cross(along, down)])
    affine = TO_RAS @ nibabel.affines.from_matvec(steps, [3, 4, 5])
    mask = nibabel.Nifti1Image(SQUARE.T[..., None], affine)
    for order in ORDERS:
        mask.as_reoriented(order).to_filename("m.nii")
        assert_joined(image, "m.nii")
    assert_refused(image, nifti("m.nii", SQUARE.T[..., None], moved(affine, [0, 0, 3])), "3.0 pix")
    assert_joined(image, nifti("m.nii", SQUARE, np.eye(4)))  # a bare array
    Image.fromarray(SQUARE).save("m.png")
    assert_joined(image, "m.png")


@pytest.mark.parametrize("cosines", [AXIAL, (0, 1, 0, 0, 0, -1)])
def test_a_slices_mask_that_itk_saved_in_two_dimensions(tmp_path, cosines):
    place = {"ImagePositionPatient": [3, 4, 5], "ImageOrientationPatient": list(cosines)}
    image = save_dicom(tmp_path / "a.dcm", SQUARE, PixelSpacing=[0.5, 0.7], **place)
    affine = TO_RAS @ nibabel.affines.from_matvec(np.diag([0.7, 0.5, 1]), [3, 4, 0])
    assert_joined(image, nifti("m.nii", SQUARE.T, affine))
    assert_refused(image, nifti("m.nii", SQUARE.T, moved(affine, [9, 0, 0])), "puts it")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("values", [SQUARE, OBLONG], ids=["square", "oblong"])
def test_a_picture_and_a_nifti_slice(name, values):
    Image.fromarray(values).save(name)
    by_itk = nifti("itk.nii", values.T[..., None], np.diag([-0.3, -0.3, 1, 1]))
    assert_array_equal(formats.read(by_itk).values[..., 0], values)
    for scan in (by_itk, nifti("eye.nii", values, np.eye(4)), nifti("bare.nii", values, None)):
        assert_joined(name, scan)
        assert_joined(scan, name)
    if values is OBLONG:  # whose sides tell
        assert_joined(name, nifti("m.nii", values, SCAN))
        assert_joined("m.nii", name)
        assert_joined(name, nifti("m.nii", values.T, np.eye(4)))
    else:
        assert_refused(name, nifti("m.nii", values, SCAN), "which way round")


def test_a_stack_and_the_mask_that_itk_saved_over_it():
    tifffile.imwrite("a.tif", CUBE)
    assert_joined("a.tif", nifti("m.nii", CUBE.T, np.diag([-0.2, -0.2, 1, 1])))
    assert_joined("a.tif", nifti("m.nii", CUBE, np.eye(4)))


def test_volumes_in_any_order_even_at_45_degrees():
    half_way = np.array([[1.0, -1, 0, 7], [1, 1, 0, 8], [0, 0, 1, 9], [0, 0, 0, 1]])
    for affine in (SCAN, half_way, np.eye(4)):
        for order in ORDERS[::5]:
            nibabel.Nifti1Image(CUBE, affine).as_reoriented(order).to_filename("m.nii")
            assert_joined(nifti("a.nii", CUBE, affine), "m.nii")
            assert_joined("m.nii", "a.nii")


def test_a_volumes_mask_may_be_rounded_but_not_moved_or_scaled():
    image = nifti("a.nii", CUBE, moved(SCAN, [0.013, 0.027, 0.031]))
    assert_joined(image, nifti("m.nii", CUBE, SCAN))
    assert_refused(image, nifti("m.nii", CUBE, moved(SCAN, [0, 0, -1])), "1.0 pixels away")
    assert_refused(image, nifti("m.nii", CUBE, SCAN @ np.diag([1, 2, 1, 1])), "5.0 pixels away")
    assert_refused(image, nifti("m.nii", CUBE[1:], SCAN), "is 6 x 6 x 6, but .* is 5 x 6 x 6")
    assert_refused(nifti("a.nii", CUBE, np.eye(4)), nifti("m.nii", CUBE, SCAN), "pixels away")


def test_a_mask_without_a_place_follows_the_stored_voxels():
    values = noise((4, 5, 6), "u1")
    image = nifti("a.nii", values, SCAN)
    np.save("m.npy", values)
    for mask in (
        "m.npy",
        nifti("m.nii", values, None),
        nifti("e.nii", values, np.diag([-1, 1, 1, 1])),
    ):
        assert_joined(image, mask)
    assert_joined("m.nii", image)
    np.save("m.npy", CUBE)  # in the order of nibabel or of ITK
    assert_refused(nifti("a.nii", CUBE, SCAN), "m.npy", "which way round")


def test_a_mask_that_lost_the_unit_of_its_image():
    image = nibabel.Nifti1Image(CUBE, SCAN)
    image.header.set_xyzt_units("micron")
    image.to_filename("a.nii")
    assert_joined("a.nii", nifti("m.nii", CUBE, SCAN))


def test_a_mask_drawn_in_itk_on_a_tilted_or_an_uneven_series(tmp_path):
    """ITK stacks the slices squarely and evenly, from the lowest one."""
    cos, sin = np.cos(np.radians(25)), np.sin(np.radians(25))
    save_slices(tmp_path / "tilted", CUBE, range(0, 12, 2), (1, 0, 0, 0, cos, -sin))
    steps = np.array([[1, 0, 0], [0, cos, 2 * sin], [0, -sin, 2 * cos]])
    affine = TO_RAS @ nibabel.affines.from_matvec(steps, [3, 4, 0])
    assert_joined("tilted", nifti("m.nii", CUBE.T, affine))

    save_slices(tmp_path / "uneven", CUBE, [0, 1, 2, 5, 8, 11])
    affine = TO_RAS @ nibabel.affines.from_matvec(np.diag([1, 1, 11 / 5]), [3, 4, 0])
    _, mask = join("uneven", nifti("m.nii", CUBE.T, affine))
    nearest = [0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5]
    assert_array_equal(mask.values[::-1, ::-1, :, 0], CUBE[nearest].T)
    assert_array_equal(join("uneven", "uneven")[1].values, mask.values)


def test_geotiffs(tmp_path):
    def geotiff(name, values=OBLONG, **place):
        tifffile.imwrite(name, values, extratags=geotiff_tags(**place))
        return name

    image = geotiff("a.tif")
    assert_joined(image, geotiff("m.tif", east=500_000.004))
    assert_joined(image, geotiff("m.tif", east=0, north=0, step=1))  # a bare array
    assert_refused(image, geotiff("m.tif", east=505_000), "500.0 pixels away")
    assert_refused(image, geotiff("m.tif", east=500_010), "1.0 pixels away")
    assert_refused(image, geotiff("m.tif", step=20), "pixels away")
    assert_refused(image, geotiff("m.tif", system=32634), "EPSG:32633, but .* EPSG:32634")
    south_up = (10, 0, 0, 5e5, 0, 10, 0, 4e6 - 50, 0, 0, 0, 0, 0, 0, 0, 1)
    tifffile.imwrite("m.tif", OBLONG[::-1], extratags=[(34264, "d", 16, south_up)])
    assert_joined(image, "m.tif")
    for orientation in range(2, 9):
        tifffile.imwrite("m.tif", OBLONG, extratags=[*geotiff_tags(), (274, "H", 1, orientation)])
        assert_joined(image, "m.tif")
        assert_joined("m.tif", image)

    Image.fromarray(OBLONG).save("m.png")
    assert_joined(image, "m.png")
    (tmp_path / "m.pgw").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    assert_joined(image, "m.png")
    (tmp_path / "m.pgw").write_text("10\n0\n0\n-10\n500005\n3999965\n")
    assert_refused(image, "m.png", "3.0 pixels away")


def test_a_set_whose_masks_lie_elsewhere_is_refused(tmp_path):
    for folder, affine in (("images", SCAN), ("masks", moved(SCAN, [0, 0, 16]))):
        (tmp_path / folder).mkdir()
        for index in range(4):
            nifti(f"{folder}/{index}.nii", CUBE % 2, affine)
    with pytest.raises(ValueError, match=r"images/0\.nii: the header of .*masks/0\.nii puts it"):
        read(tmp_path, targets="mask")
