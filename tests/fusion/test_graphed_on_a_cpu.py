"""On a CPU, `sf.graphed` changes nothing. The rehearsal tests it on a GPU."""

import copy
import pickle

import pytest
import torch

import sanain_fast as sf

pytestmark = pytest.mark.filterwarnings("error:graphed")


@pytest.fixture
def plain():
    return sf.SANAIN(sf.models.create("compact64", 2, 1, width=0.1)).eval()


def test_it_is_the_same_module_and_saves_as_before(plain, tmp_path):
    model, x = copy.deepcopy(plain), torch.randn(2, 1, 8, 8)
    assert sf.graphed(sf.graphed(model)) is model and type(model) is sf.SANAIN
    assert (repr(model), model.state_dict().keys()) == (repr(plain), plain.state_dict().keys())
    sf.save(model, tmp_path)
    for each in (*[model] * 5, sf.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert each(x).equal(plain(x))


def test_a_copy_runs_its_own_weights(plain):
    twin, x = copy.deepcopy(sf.graphed(plain)), torch.randn(2, 1, 8, 8)
    before = plain(x)
    twin.raw_theta.data += 1
    assert plain(x).equal(before) and not twin(x).equal(before)


@pytest.mark.parametrize(
    "trace",
    [
        lambda model, x: torch.compile(model, backend="eager", fullgraph=True),
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.jit.trace(model, x),
    ],
    ids=["compile", "export", "trace"],
)
def test_tracers_see_the_models_own_forward(trace):
    model, x = sf.graphed(torch.nn.Sequential(torch.nn.Linear(3, 2))), torch.randn(4, 3)
    assert trace(model, x)(2 * x).equal(model(2 * x))


def test_it_takes_only_a_module():
    with pytest.raises(TypeError, match="Module, got function"):
        sf.graphed(lambda x: x)
