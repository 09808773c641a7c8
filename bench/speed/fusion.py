"""What planning costs: one input through a network of 13 layers, at a quarter of its width.

python -m bench.speed.fusion
"""

from functools import partial

import torch

import sanain_fast as sf
from bench.peers.models import in_turns
from tests.fusion import networks


@torch.no_grad()
def main() -> None:
    models = {
        "named": networks.named(),
        "built with Residual": networks.own(),
        "accelerated": sf.accelerate(networks.in_escnn()),
    }
    x = torch.randn(1, 3, 32, 32)
    steps = [partial(model.eval(), x) for model in models.values()]
    *seconds, rounds = in_turns(steps, 5, 20)
    print(f"median of {rounds} rounds, with {torch.get_num_threads()} threads")
    for name, step, taken in zip(models, steps, seconds, strict=True):
        with networks.python_calls() as calls:
            step()
        print(f"{name:20} {len(calls):4} Python calls {1000 * taken:6.2f} ms")


if __name__ == "__main__":
    main()
