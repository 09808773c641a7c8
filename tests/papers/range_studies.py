"""Do Augerino and Lila learn the rotation range that the data calls for?

Both wrap a perceptron with one hidden layer, on the embedded digits at 14×14.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast.data.sources import digits
from sanain_fast.models import Augerino, Lila
from sanain_fast.models.affine import generators, warped_copies


def sample(count: int) -> tuple[Tensor, Tensor]:
    split = digits.upright()
    return split.batch(torch.randperm(len(split))[:count].numpy())


def turned(x: Tensor, degrees: Tensor) -> Tensor:
    basis = generators(2, traceless=True)["rotation"][None]
    return F.avg_pool2d(warped_copies(x, degrees.deg2rad()[None, :, None], basis), 2)


def perceptron(classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 128), nn.ReLU(), nn.Linear(128, classes))


def descend(model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> None:
    for batch in torch.randperm(len(x)).split(100):
        optimizer.zero_grad()
        model(x[batch], y[batch]).loss.backward()
        optimizer.step()


def augerino(sectors: int, only: list[str] | None, shapes: int, epochs: int = 150) -> Augerino:
    """Each digit appears in `sectors` equally spaced orientations, which are different classes.

    So rotations keep the label up to 180°/sectors, and no further.
    """
    x, y = sample(shapes)
    shape, sector = torch.randint(shapes, (2000,)), torch.randint(sectors, (2000,))
    x, y = turned(x[shape], sector * 360 / sectors), y[shape] * sectors + sector
    model = Augerino(perceptron(10 * sectors), range_weight=0.1, only=only)
    optimizer = torch.optim.Adam(model.backbone.parameters(), 3e-3)
    optimizer.add_param_group({"params": [model.raw_width], "lr": 0.01})
    for _ in range(epochs):
        descend(model, optimizer, x, y)
    return model


def lila(degrees: float, samples: int = 1000, epochs: int = 80) -> Lila:
    """Each digit is turned once, by up to `degrees`. All six generators are free."""
    x, y = sample(samples)
    x = turned(x, torch.empty(samples).uniform_(-degrees, degrees))
    model = Lila(perceptron(10), samples, copies=8)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for epoch in range(epochs):
        descend(model, optimizer, x, y)
        if epoch >= 10:
            model.tune([(x, y)])
    return model
