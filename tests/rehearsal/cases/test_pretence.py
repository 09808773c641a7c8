"""The pretend GPUs refuse what real ones refuse, and their graphs are as unforgiving."""

import pytest
import torch

pytestmark = pytest.mark.usefixtures("gpu")
WAITS = {
    "item": lambda x: x.sum().item(),
    "mask": lambda x: x[x > 0],
    "download": lambda x: x.cpu(),
    "upload": lambda x: x.new_tensor([1.0, 2.0]),
    "index on the host": lambda x: x[[0, 2]],
}


def captured(work, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = work()
    return graph, result


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_devices_do_not_mix(other):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3, device="cuda") * torch.ones(3, device=other)


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_is_counted_and_breaks_a_capture(gpu, name):
    x = torch.randn(3, device="cuda")
    with gpu.watching() as seen:
        WAITS[name](x)
    assert seen.waits == 1
    with pytest.raises(RuntimeError, match="previous error during capture"):
        captured(lambda: WAITS[name](x))
    with pytest.raises(RuntimeError, match="outside graph capture"):
        x.normal_()
    captured(x.normal_)  # which mends the generator


def test_a_capture_computes_nothing_and_a_replay_is_one_launch(gpu):
    x, scalar = torch.ones(3, device="cuda"), torch.tensor(2.0)
    graph, y = captured(lambda: x.add_(1) * scalar)
    assert x.tolist() == [1] * 3 and y.isnan().all()
    scalar.zero_()  # the graph has kept its value
    with gpu.watching() as seen:
        graph.replay()
        graph.replay()
    assert (x.tolist(), y.tolist(), seen.launches) == ([3] * 3, [6] * 3, ["graph"] * 2)


def test_a_graph_keeps_no_tensor_alive():
    held = [torch.ones(3, device="cuda")]
    graph, _ = captured(lambda: held[0] * 2)
    held.clear()
    with pytest.raises(RuntimeError, match="has been freed"):
        graph.replay()


def test_graphs_of_one_pool_reuse_each_others_memory():
    x = torch.ones(3, device="cuda")
    first, _ = captured(lambda: (x + 1).sum())
    second, y = captured(lambda: x * 5, pool=first.pool())
    second.replay()
    first.replay()
    assert y.tolist() == [2] * 3


def test_each_replay_draws_anew_and_the_host_has_its_own_numbers():
    graph, y = captured(lambda: torch.rand(3, device="cuda"))
    host = torch.get_rng_state()
    draws = [graph.replay() or y.tolist() for _ in range(2)]
    assert draws[0] != draws[1] and torch.get_rng_state().equal(host)


def test_autocast_is_cudas():
    x = torch.randn(2, 2, device="cuda")
    with torch.autocast("cuda", torch.float16):
        assert (x @ x).dtype == torch.float16 and (x @ x).softmax(1).dtype == torch.float32
