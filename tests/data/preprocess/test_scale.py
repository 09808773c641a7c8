"""Samples keep their scale and their detail, and an empty one stays empty."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sanain_fast.data.preprocess import canvas
from sanain_fast.runs import migrations
from sanain_fast.training.planning import reading
from sanain_fast.training.planning.decisions import Decisions
from tests.data.saving import save_nifti
from tests.tasks.shapes import blocks, save


def prepared(source, **given):
    found = reading.read(decisions := Decisions({"data": source, **given}))
    data = reading.completed(found, decisions.settings)
    read = data.preprocessing
    assert migrations.preprocessing(json.loads(json.dumps(asdict(read)))) == read
    return data


def square(inner, outer, axes=2):
    return np.pad(np.full([inner] * axes, 200, np.uint8), (outer - inner) // 2, constant_values=20)


def area(x):
    return int((x > x.max() / 2).sum())


@pytest.mark.parametrize("axes", [2, 3])
def test_tight_cutouts_share_one_scale_and_are_padded_with_their_ground(tmp_path, axes):
    for index in range(20):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        np.save(tmp_path / "ab"[index % 2] / f"{index}.npy", square(8 + index, 10 + index, axes))
    read = prepared(f"folder:{tmp_path}").preprocessing
    tight, wide, wider = (read(square(10, outer, axes)) for outer in (12, 30, 70))
    assert area(tight) == 10**axes
    assert tight.equal(wide) and tight.equal(wider)


def test_a_few_huge_files_do_not_shrink_the_rest(tmp_path):
    for index in range(40):
        side = 600 if index == 0 else 10 + index // 4 * 2
        save(tmp_path / "ab"[index % 2] / f"{index}.png", square(side - 2, side))
    data = prepared(f"folder:{tmp_path}")
    assert (data.preprocessing.scale, data.preprocessing.size) == (1, (40, 40))
    assert area(data.preprocessing(square(598, 600))) == 40 * 40
    assert any("1 samples are larger than the input" in note for note in data.notes)


@pytest.mark.parametrize("seed", range(20))
def test_trimming_never_cuts_the_object(seed):
    rng = np.random.default_rng(seed)
    sides = rng.integers(3, 30, 2 + seed % 2)
    first = rng.integers(sides)
    x = torch.zeros(2, *sides)
    x[1, *map(slice, first, first + rng.integers(1, 12, len(sides)))] = -6
    x[0, *rng.integers(sides)] = 1000 * (seed % 3 == 0)  # a star must not outshine it
    most = rng.integers(1, 30, len(sides)).tolist()
    cut = x[:, *canvas.kept_part(x, most)]
    assert cut.sum() == x.sum()
    if seed % 3:
        assert all(side <= max(limit, 13) for side, limit in zip(cut.shape[1:], most, strict=True))


def test_a_number_is_not_guessed_for_a_file_of_unknown_scale(tmp_path):
    x = np.stack([square(2 + 2 * (index % 5), 16) for index in range(20)])
    np.savez(tmp_path / "d.npz", x=x, y=np.arange(20) + 0.5)
    source = f"npz:{tmp_path / 'd.npz'}"
    with pytest.raises(ValueError, match="it is 32 x 32, but the training files are all 16 x 16"):
        prepared(source).preprocessing(square(8, 32))
    assert area(prepared(source, resize="each").preprocessing(square(8, 32))) == 16


def test_a_volume_with_a_voxel_size_is_not_shrunk_for_a_number(tmp_path):
    rows = ["path,label"]
    for index in range(10):
        side = 30 if index == 0 else 8
        rows.append(f"{save_nifti(tmp_path / f'{index}.nii', square(4, side, 3)).name},{index}.5")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    read = prepared(f"table:{tmp_path / 't.csv'}").preprocessing
    wide = save_nifti(tmp_path / "wide.nii", square(4, 60, 3))
    assert read(tmp_path / "1.nii").sum().item() == pytest.approx(read(wide).sum().item(), rel=0.05)
    with pytest.raises(ValueError, match="the model has room for"):
        read(save_nifti(tmp_path / "large.nii", square(50, 60, 3)))


@pytest.mark.parametrize(
    ("steps", "shape"),
    [((0.5, 0.5, 5), (24, 24, 8)), ((4, 1, 1), (24, 24, 8)), ((1, 1, 1.5), (24, 24, 12))],
)
def test_a_scan_keeps_its_finest_detail(tmp_path, steps, shape):
    mask = np.zeros((24, 24, 8), np.uint8)
    mask[5, 7, 3] = 1
    for folder, values in (("images", 100 * mask), ("masks", mask)):
        (tmp_path / folder).mkdir()
        for index in range(3):
            save_nifti(tmp_path / folder / f"{index}.nii", values, steps)
    train = prepared(f"folder:{tmp_path}").splits["train"]
    x = train.whole(0)[0].input()
    assert x.shape[1:] == shape and x.flatten(3).any(3).nonzero().tolist() == [[0, 5, 7]]


def test_an_empty_field_is_not_enlarged_to_the_contrast_of_objects(tmp_path):
    for seed in range(12):
        image, mask = blocks(seed, (32, 32))
        save(tmp_path / f"images/{seed}.png", image.astype(np.uint16) * 2 ** (seed % 6))
        save(tmp_path / f"masks/{seed}.png", mask)
    read = prepared(f"folder:{tmp_path}").preprocessing
    assert read.statistics.each
    image, mask = blocks(20, (32, 32))
    usual, empty = read(image)[0], image - 200 * mask
    for scale in (1e-3, 1, 1e3):
        assert_close(read(scale * image), usual[None], atol=1e-4, rtol=1e-4)
        assert read(scale * empty).std() == pytest.approx(usual[mask == 0].std(), rel=0.25)
    assert read(empty // 39).max() < usual[mask == 1].min()  # a few counts in the dark


@pytest.mark.parametrize(("least", "found"), [(0, -9999), (-9998, None)])
def test_a_usual_marker_far_below_the_values_is_no_data(tmp_path, least, found):
    x = np.random.default_rng(0).integers(least, 3000, (20, 8, 8))
    x[::2, :3] = -9999
    np.savez(tmp_path / "d.npz", x=x, y=np.arange(20) % 2)
    read = prepared(f"npz:{tmp_path / 'd.npz'}").preprocessing
    assert read.statistics.units.no_data == found
    assert bool((read(x[0])[0, :3] == 0).all()) == bool(found)


def test_a_tile_that_holds_only_the_marker_is_named_with_the_cause(tmp_path):
    x = np.random.default_rng(0).integers(0, 3000, (20, 8, 8))
    x[::2, :3] = x[5] = -9999
    np.savez(tmp_path / "d.npz", x=x, y=np.arange(20) % 2)
    with pytest.raises(ValueError, match=r"with -9999 as no data.*x\[5\]: all its values"):
        prepared(f"npz:{tmp_path / 'd.npz'}")
