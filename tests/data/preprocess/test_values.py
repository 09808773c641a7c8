"""Standardisation, missing data, and warnings of other scales."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sanain_fast.data.preprocess import remarks
from sanain_fast.data.sources import catalogue
from tests.cli.runs import spots
from tests.data.saving import assert_same, everything, read

X, Y = spots(40)


@pytest.fixture
def load(tmp_path):
    def load(x=X, no_data=None, each=False, **more):
        np.savez(tmp_path / "d.npz", x=x, y=Y, **more)
        return read(tmp_path / "d.npz", no_data=no_data, standardise_each=each)

    return load


def test_each_channel_is_standardised_by_the_training_split_alone(load):
    x = np.random.default_rng(0).normal([5000, -3], [200, 0.01], (40, 8, 8, 2))
    data = load(x, x_test=x + 1e6, y_test=Y)
    statistics = data.preprocessing.statistics
    assert statistics.centre == pytest.approx((5000, -3), rel=3e-3)
    assert statistics.spread == pytest.approx((200, 0.01), rel=0.06)
    train = data.splits["train"]
    expected = (train.items - statistics.centre) / statistics.spread
    assert_close(
        train.batch(np.arange(len(train)))[0].movedim(1, -1), torch.tensor(expected).float()
    )


@pytest.mark.parametrize(
    "x", [X.astype("u2"), X.astype("u2") * 16, X * 1e-12, X.astype("i4") - 2**30], ids=range(4)
)
def test_dim_or_shifted_images_give_the_inputs_of_bright_ones(load, x):
    assert_same(load(x), load())


def test_masks_keep_a_background_of_zero_however_sparse(load):
    masks = np.zeros((40, 32, 32), np.uint8)
    masks[:, 3, 4] = 1
    x = everything(load(masks))[0]
    assert x.count_nonzero() == 40 and x.square().mean() == pytest.approx(1, rel=1e-3)
    assert_close(everything(load(masks * 255))[0], x)


@pytest.mark.parametrize(
    ("value", "flag"), [(np.nan, None), (np.inf, None), (-3.4e38, None), (-9999, -9999)]
)
def test_no_data_is_left_out_and_counted(load, value, flag):
    x = X.astype(np.float32)
    x[:, 0, 0] = value
    data = load(x, flag)
    expected = everything(load())[0]
    expected[..., 0, 0] = 0
    assert_close(everything(data)[0], expected, rtol=0.03, atol=0.03)
    (note,) = (note for note in data.notes if "train samples have NaN or no data" in note)
    assert note.startswith("32 of 32") and note.endswith("left out: 32") and not data.warnings


def test_a_wild_pixel_spoils_nothing_and_a_likely_marker_is_named(load):
    x = X.astype(np.float32)
    x[:3, 0, 0], x[3, 1, 1] = -9999, 1e25
    data = load(x)
    assert data.preprocessing.statistics.spread == pytest.approx(
        load().preprocessing.statistics.spread, rel=0.15
    )
    assert everything(data)[0].square().sum().isfinite()
    assert any("has -9999; train with --no-data" in line for line in data.warnings)


@pytest.mark.parametrize("other", [X / 255, X * 16.0, X + 500.0], ids=range(3))
def test_a_split_on_another_scale_is_reported(load, other):
    (warning,) = load(X * 1.0, x_test=other[:10], y_test=Y[:10]).warnings
    assert warning.startswith("10 of 10 test samples are far from the training values")
    assert f"from {other[0].min():g} to {other[0].max():g}, where training had 0 to 249" in warning


@pytest.mark.parametrize("unit", [X / 255, (X > 50).astype(np.uint8)], ids=["floats", "masks"])
def test_0_to_255_for_a_run_on_0_to_1_is_reported(load, unit):
    (warning,) = load(unit, x_test=unit[:10] * 255, y_test=Y[:10]).warnings
    assert f"to {255 * unit[0].max():g}, where training had 0 to {unit.max():g}" in warning


def test_arbitrary_scales_are_noticed_and_can_be_removed(load):
    x = X * np.where(np.arange(40) < 4, 1e4, 1)[:, None, None]
    data = load(x)
    assert data.preprocessing.statistics.spread[0] < 100
    assert "on a far larger scale" in data.warnings[0]
    each = load(x + np.arange(40)[:, None, None], each=True)
    assert each.warnings == ()
    assert_same(each, load(each=True))
    inputs, labels = everything(each)
    power = inputs.square().mean((1, 2, 3))
    assert power[labels == 0].sub(1).abs().max() < 0.1
    assert power[labels == 1].max() < 0.8  # these hold nothing but noise


def test_a_picture_of_another_depth_is_converted_and_said_to_be(load):
    wide = X.astype("u2") * 257
    for trained, given in ((X, wide), (X, X / 255), (wide, X), (X / 255, X), (X > 50, X > 50)):
        data = load(
            trained,
            x_test=given[:4] if given.dtype != bool else given[:4] * np.uint8(255),
            y_test=Y[:4],
        )
        assert_close(
            data.preprocessing(data.splits["test"].items[0]), data.preprocessing(trained[0])
        )
        assert "4 of 4 test samples are taken for pictures of another depth" in data.warnings[0]
        assert not any("far from" in line for line in data.warnings)


def test_a_papers_source_is_standardised_for_a_users_model(load):
    preprocessing = load(np.pad(X, ((0, 0), (16, 16), (16, 16)))).preprocessing
    plain, given = (
        catalogue.read("digits", preprocessing=each).splits["test"].batch(np.arange(3))[0]
        for each in (None, preprocessing)
    )
    assert_close(given, torch.stack([preprocessing(255 * x.numpy()) for x in plain]))


def test_a_run_without_statistics_keeps_its_scale_and_warns_of_another(tmp_path):
    np.savez(tmp_path / "d.npz", x=(X > 99).astype(np.uint8), y=Y, x_test=X, y_test=Y)
    data = catalogue.prepared(catalogue.read(f"npz-plain:{tmp_path / 'd.npz'}"))
    assert data.preprocessing(X[0] // 200).equal(torch.tensor(X[:1] // 200).float())
    lines = [remarks.tally(split, data.preprocessing).warnings() for split in data.splits.values()]
    assert "where training had 0 to 1" in lines[0][0] and lines[1] == []
