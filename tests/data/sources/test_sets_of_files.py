"""What is decided for a whole set of files, and what the commands say of it."""

import numpy as np
import pytest
import tifffile
import torch
from astropy.io import fits
from PIL import Image

from sanain_fast.data.dataset import Hints
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.sources import catalogue
from sanain_fast.runs.migrations.displayed import DisplayedReading
from tests.cli.runs import call, succeeds
from tests.data.saving import noise
from tests.tasks.shapes import TINY, blocks, write_pairs


def loaded(root, tiles, targets):
    for index, tile in enumerate(tiles):
        folder = root / ("images" if targets == "mask" else "ab"[index % 2])
        folder.mkdir(exist_ok=True)
        tifffile.imwrite(folder / f"{index}.tif", tile)
        if targets == "mask":
            (root / "masks").mkdir(exist_ok=True)
            np.save(root / "masks" / f"{index}.npy", np.tri(8, dtype="u1"))
    return catalogue.read(str(root), hints=Hints(targets=targets))


@pytest.mark.parametrize("targets", [None, "mask"])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_saturated_or_empty_tile_keeps_the_fourth_band_of_its_set(tmp_path, dtype, targets):
    tiles = noise((4, 8, 8, 4), dtype)
    tiles[0, ..., 3], tiles[1, ..., 3], tiles[2] = np.iinfo(dtype).max, 0, 0
    data = loaded(tmp_path, tiles, targets)
    train = data.splits["train"]
    assert data.preprocessing.channels == 4
    assert [sample.shape for sample in train.surveys] == [(8, 8, 4)] * 4
    for path in train.items:
        assert np.array_equal(data.preprocessing.raster(path).values, tiles[int(path.stem)])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_opaque_tiles_beside_tiles_without_alpha_are_colour(tmp_path, dtype):
    tiles = noise((4, 8, 8, 4), dtype)
    tiles[..., 3] = np.iinfo(dtype).max
    data = loaded(tmp_path, [*tiles[:3], tiles[3, ..., :3]], None)
    assert data.preprocessing.channels == 3
    for path in data.splits["train"].items:
        expected = tiles[int(path.stem), ..., :3]
        assert np.array_equal(data.preprocessing.raster(path).values, expected)


def test_an_older_run_flattens_an_image_in_memory_as_it_does_a_file(tmp_path):
    values = noise((8, 8, 4), "u1")
    read = Preprocessing(3, (8, 8), reading=DisplayedReading())
    expected = (values[..., :3] * (values[..., 3:] / 255)).round() / 255
    found = read(Image.fromarray(values)).permute(1, 2, 0)
    torch.testing.assert_close(found, torch.from_numpy(expected).float())


def test_predict_names_what_it_leaves_out_and_takes_an_extension(tmp_path):
    write_pairs(tmp_path / "data")
    succeeds("train", "--data", tmp_path / "data", "--out", tmp_path / "run", "--epochs", 1, *TINY)
    chips = [fits.ImageHDU(blocks(n, (16, 8 * n))[0], name="SCI", ver=n) for n in (1, 2)]
    fits.HDUList([fits.PrimaryHDU(), *chips]).writeto(field := tmp_path / "field.fits")
    Image.fromarray(blocks(0)[0]).save(tile := tmp_path / "tile.png")
    (tmp_path / "tile.prj").write_text("PROJCS[]")

    status, _, said = call("predict", tmp_path / "run", field, tile, "--out", tmp_path / "first")
    assert status == 0 and f"give its path as {field}[SCI,2]" in said and "tile.prj" in said
    assert fits.getdata(tmp_path / "first/field.fits").shape == (16, 8)

    (tmp_path / "more.csv").write_text("path\nfield.fits[2]\n")
    succeeds(
        "predict",
        tmp_path / "run",
        f"{field}[SCI,2]",
        tmp_path / "more.csv",
        "--out",
        tmp_path / "second",
    )
    for name in ("field_SCI_2.fits", "field_2.fits"):
        assert fits.getdata(tmp_path / "second" / name).shape == (16, 16)
