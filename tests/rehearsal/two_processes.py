"""What each of two processes checks, on a GPU of its own. `cases/test_training.py` starts them."""

import torch
from torch import nn
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast.runs.settings import Settings
from sanain_fast.training.loop import Trainer
from sanain_fast.training.world import World, joined
from tests.cli.runs import TWO_CLASSES
from tests.rehearsal.cases.test_training import SAMPLES, Small, replays, split_for, trained
from tests.rehearsal.pretend import gpu


def trainer_in(world, **settings):
    """Norms see two samples at a time, however many processes share a batch."""
    torch.manual_seed(world.rank)  # the first process's weights must reach the other
    settings = Settings(batch_size=4, micro_batch=2, optimizer="sgd", **settings)
    return Trainer(Small(settings, (1, 8, 8), TWO_CLASSES, SAMPLES).to(world.device), world, 0)


def check_the_loop(world, precision):
    shared = trainer_in(world, precision=precision)
    alone, split = trainer_in(World(world.device), precision=precision), split_for()
    assert_close(trained(shared, split)[0], trained(alone, split)[0], rtol=1e-3, atol=1e-4)
    weights = (list(each.method.parameters()) for each in (shared, alone))
    assert_close(*weights, rtol=1e-3, atol=1e-4)
    given = next(shared._supply(3, split, 1))
    with gpu.watching() as seen:
        shared.gpu(given, 0.5)
    assert replays(shared) and not seen.waits
    assert seen.launches == ["aten::copy_", "graph", "allreduce", "aten::copy_", "graph"]


def check_graphed(world):
    """Under DistributedDataParallel, wrapped in either order, with a step that only accumulates."""
    found = []
    for wrap in (
        world.wrap,
        lambda m: world.wrap(sf.graphed(m)),
        lambda m: sf.graphed(world.wrap(m)),
    ):
        torch.manual_seed(world.rank)
        model = wrap(nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 3)).cuda())
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for first, second in torch.randn(5, 2, 5, 4, device="cuda"):
            optimizer.zero_grad()
            with model.no_sync():
                model(first).square().sum().backward()
            with gpu.watching() as seen:
                model(second).square().sum().backward()
            optimizer.step()
        assert "allreduce" in seen.launches and seen.launches.count("graph") == 2 * bool(found)
        found.append(model.state_dict())
    assert_close(found[1:], found[:1] * 2)


if __name__ == "__main__":
    with joined(torch.device("cuda")) as world:
        for precision in ("float32", "float16"):
            check_the_loop(world, precision)
        check_graphed(world)
