"""Tiles cover a scene once, leave no seam, and hold little at a time."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from sanain_fast.data.io.raster import Raster
from sanain_fast.data.preprocess.statistics import Statistics, Units
from sanain_fast.data.preprocess.whole import WholeSample
from sanain_fast.tasks import maps, tiling


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiling, "TILE", {2: 40, 3: 16})
    monkeypatch.setattr(tiling, "OVERLAP", {2: 16, 3: 8})


def scene_of(values, zoom=1.0, each=False):
    plain = Statistics(Units("float", None, None), (0,), (1,), 0, 1, ((0, 1),), ((0, 1),), each)
    return WholeSample(Raster(values[..., None], values.ndim), plain, [zoom] * values.ndim)


def assembled(network, scene):
    whole = torch.full(scene.shape, torch.nan)
    for window, outputs in tiling.cells(network, scene, torch.device("cpu")):
        assert whole[window].isnan().all()
        whole[window] = outputs[0]
    return whole


@pytest.mark.parametrize("shape", [(1, 1), (40, 41), (64, 65), (7, 131), (17, 9, 33), (24, 25, 26)])
def test_a_pointwise_network_gives_the_whole_scenes_result(shape):
    values = np.random.default_rng(0).normal(3, 2, shape).astype(np.float32)
    scene = scene_of(values, each=True)  # whose centre must be the scene's, and not the tile's
    assert_close(assembled(torch.sin, scene), scene.input()[0].sin())


def test_a_tiles_edge_and_its_own_bias_leave_no_seam():
    scene, calls = scene_of(np.ones((100, 100), np.float32)), iter(range(99))
    blurred = assembled(lambda x: F.avg_pool2d(x, 3, 1, 1), scene)  # a third is lost at an edge
    assert (blurred[1:-1, 1:-1] - 1).abs().max() < 0.003
    biased = assembled(lambda x: x * (next(calls) % 2), scene)
    assert biased.max() - biased.min() == 1 and biased.diff(dim=1).abs().max() < 0.1


@pytest.mark.parametrize("zoom", [0.25, 0.7, 2])
def test_a_scaled_scene_comes_back_at_its_own_size(zoom):
    ramp = np.add.outer(np.arange(150), np.arange(170)).astype(np.float32)
    found = assembled(lambda x: x, scene_of(ramp, zoom))
    assert (found - torch.from_numpy(ramp))[8:-8, 8:-8].abs().max() < 0.2


def test_a_tile_without_data_is_no_fault():
    values = np.ones((100, 100), np.float32)
    values[:60] = np.nan
    assert_close(assembled(lambda x: x, scene_of(values)), torch.from_numpy(values).nan_to_num(0))


def test_the_variance_holds_one_copy_of_a_tile_at_a_time():
    network, batches = torch.nn.Conv3d(1, 2, 1), []
    network.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    values = np.random.default_rng(0).normal(size=(9, 10, 11)).astype(np.float32)
    assert maps.variance(network, scene_of(values)).max() > 0
    assert batches == [1] * 6
