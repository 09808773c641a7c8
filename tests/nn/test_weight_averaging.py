"""torch's weight averaging may average the buffers too, which must leave the tables alone."""

import pytest
import torch
from torch.optim import swa_utils

from sanain_fast import nn

MIXED = nn.FieldType("SO2", 40, "2*trivial+vector")
LONG = nn.FieldType("C4", 1, "+".join(["regular+vector"] * 200))
LAYERS = {
    "batch norm": lambda: nn.FieldBatchNorm(MIXED),
    "layer norm": lambda: nn.FieldLayerNorm(MIXED),
    "group norm": lambda: nn.FieldGroupNorm(MIXED, 2),
    "thresholds": lambda: nn.NormActivation(MIXED),
    "max pool": lambda: nn.FieldMaxPool(MIXED, 2),
    "many biases": lambda: nn.Linear(MIXED, nn.FieldType("SO2", 1, "40*trivial+vector")),
    "long sum": lambda: nn.Linear(LONG, nn.FieldType("C4", 2)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_average_of_equal_layers_is_that_layer(name):
    layer = LAYERS[name]().eval()
    layer.unused = torch.nn.Parameter(torch.zeros(1))  # torch cannot average without any
    for parameter in layer.parameters():
        parameter.data.normal_()
    decay = swa_utils.get_ema_multi_avg_fn(0.9)
    average = swa_utils.AveragedModel(layer, multi_avg_fn=decay, use_buffers=True)
    for _ in range(3):
        average.update_parameters(layer)
    x = torch.randn(2, layer.in_type.channels, 4, 4)
    torch.testing.assert_close(average(x), layer(x))
