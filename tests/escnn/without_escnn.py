"""Train each published kind of model for a few steps, in a process that cannot import escnn.

python -m tests.escnn.without_escnn [PICKLE...]

Each pickle holds a model, an input, and what the two must give here too.
"""

import sys

for name in ("escnn", "e2cnn", "lie_learn", "pymanopt", "autograd", "joblib", "scipy"):
    sys.modules[name] = None

import numpy  # noqa: E402
import torch  # noqa: E402

from tests.escnn.libraries import OURS, PUBLISHED, launched  # noqa: E402

for path in sys.argv[1:]:  # first, while this process knows none of their fields and classes
    model, x, y, calls = torch.load(path, weights_only=False)
    found, kernels = launched(model, x)
    torch.testing.assert_close(found, y)
    assert kernels == calls, (kernels, calls)
    print("unpickled")

for name, case in PUBLISHED.items():
    torch.manual_seed(0)
    model, x = case.build(8, OURS), torch.randn(case.small)
    losses = []
    for _ in range(2):
        torch.manual_seed(1)  # for the dropout
        losses.append((model(x) - 1).square().mean())
        weights = list(model.parameters())
        for weight, grad in zip(weights, torch.autograd.grad(losses[-1], weights), strict=True):
            weight.data -= 1e-3 * grad
    assert losses[1] < losses[0], (name, losses)
    print(f"{name} trains with NumPy {numpy.__version__}")
