"""NRRD and MetaImage, held to nibabel's reading of the same scan."""

import numpy as np
import pytest
import SimpleITK
from numpy.testing import assert_allclose, assert_array_equal

from sanain_fast.data.io import formats, maps
from sanain_fast.data.io.raster import Map
from tests.data.saving import noise, save_itk

VOLUME = {"Spacing": (0.5, 1, 2.5), "Origin": (3, -4, 5), "Direction": (0, 1, 0, 0, 0, -1, 1, 0, 0)}
SLICE = {"Spacing": (0.5, 2), "Origin": (3, -4)}
CASES = [((4, 5, 6), VOLUME), ((4, 5, 6, 2), VOLUME), ((5, 6), SLICE)]


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("shape, geometry", CASES)
def test_it_is_what_its_nifti_is_and_its_map_lies_on_it(tmp_path, suffix, shape, geometry):
    values = noise(shape, "i2")
    path = save_itk(tmp_path / f"a{suffix}", values, len(shape) == 3, **geometry)
    raster = formats.read(path)
    expected = formats.read(save_itk(tmp_path / "a.nii", values, **geometry))
    assert raster.axes == expected.axes and raster.spacing == pytest.approx(expected.spacing)
    assert_array_equal(raster.values, expected.values)
    assert_allclose(raster.affine, expected.affine, atol=1e-6)

    ending, write = maps.writer(path, raster.axes, values.dtype)
    write(tmp_path / f"map{ending}", Map(raster.values[..., 0], raster, path))
    assert ending == (".nrrd" if "n" in suffix else ".mha")
    written = SimpleITK.ReadImage(str(tmp_path / f"map{ending}"))
    first_band = values[..., 0] if values.ndim == 4 else values
    assert_array_equal(SimpleITK.GetArrayFromImage(written), first_band)
    for name, value in geometry.items():
        assert getattr(written, f"Get{name}")() == pytest.approx(value)


def test_an_nrrd_in_microns(tmp_path):
    header = (
        "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 3 4\nencoding: raw\nspace dimension: 3\n"
        'space directions: (1,0,0) (0,1,0) (0,0,4)\nspace units: "microns" "microns" "microns"\n\n'
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + bytes(24))
    assert formats.read(tmp_path / "a.nrrd").spacing == pytest.approx((0.001, 0.001, 0.004))


@pytest.mark.parametrize("name", ["a.nhdr", "a.mhd"])
def test_the_values_must_lie_beside_their_header(tmp_path, name):
    header = save_itk(tmp_path / name, np.zeros((3, 4, 5), "u1")).read_text()
    (tmp_path / "inner").mkdir()
    for text in (header, header.replace("a.raw", "../a.raw")):
        (tmp_path / "inner" / name).write_text(text)
        with pytest.raises(ValueError, match="not one file beside it"):
            formats.read(tmp_path / "inner" / name)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_a_compressed_file_that_is_cut_short_is_refused(tmp_path, name, capfd):
    path = save_itk(tmp_path / name, noise((20, 20, 20), "i2"), compress=True)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="cannot read it as"):
        formats.read(path)
    assert capfd.readouterr().err == ""
