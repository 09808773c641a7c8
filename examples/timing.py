"""Timing for the examples. The modules take turns, so that a busy machine slows them alike."""

import statistics
import time

import torch


def training_step(module, x):
    module.zero_grad()
    module(x).square().mean().backward()


@torch.no_grad()
def inference(module, x):
    module(x)


def compare(modules, x, rounds=15):
    """Print each module's parameters, and the median time of a training step and of inference."""
    seconds = {(name, work): [] for name in modules for work in (training_step, inference)}
    for _ in range(1 + rounds):
        for (name, work), times in seconds.items():
            module = modules[name].train(work is training_step)
            start = time.perf_counter()
            work(module, x.detach().requires_grad_())
            times.append(time.perf_counter() - start)
    print(f"input {list(x.shape)}, {torch.get_num_threads()} threads")
    for name, module in modules.items():
        parameters = sum(parameter.numel() for parameter in module.parameters())
        training, inferring = (
            1000 * statistics.median(seconds[name, work][1:]) for work in (training_step, inference)
        )
        print(
            f"{name}: {parameters:,} parameters, "
            f"training step {training:.1f} ms, inference {inferring:.1f} ms"
        )
