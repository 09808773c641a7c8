"""Stand-in kernels and a fake clock, on which a GPU's choice of route plays out on the CPU."""

from collections import Counter

from sanain_fast import ops
from sanain_fast.ops.core import backends
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.tuning import tuner as tuning
from sanain_fast.ops.core.tuning.stopwatch import Seconds
from tests import harness

OPTIONS = ("C4.regular", "C4.regular", 1, [1, 1], [0, 0], 1)


class Bench:
    """Gives `steerable_conv` stand-in kernels, each of which moves the clock by its cost."""

    def __init__(self):
        self.now, self.host, self.readings, self.runs = 0.0, 0.0, 0, Counter()
        self.routes = [self.route("reference", 10)]

    def stopwatch(self, work, device):
        self.readings += 1
        start = self.now, self.host
        work()
        return Seconds(self.now - start[0], self.host - start[1])

    def restart(self):
        """Begin a new process, which shares only the disk with the last."""
        tuning.TUNER = tuning.Tuner(self.stopwatch)
        self.readings = 0
        self.runs.clear()

    def route(self, name, cost, change=lambda y: y, host=0, **options):
        def run(spec):
            self.host += host
            self.now += cost
            self.runs[name] += 1
            return change(spec.reference())

        return Route(name, name, run, **options)

    def add(self, *args, **options):
        self.routes.insert(-1, self.route(*args, **options))


def conv(x=None, weight=None):
    x = harness.leaf(2, 8, 3, 3) if x is None else x
    return ops.steerable_conv(
        x, harness.leaf(3, 2, 4) if weight is None else weight, None, *OPTIONS
    )


def chosen(*args):
    with backends.record() as calls:
        conv(*args)
    [(_, name)] = calls.elements()
    return name


def with_wrong_gradient(y):
    return y.detach() + 1.1 * (y - y.detach())


def raising(error):
    def change(y):
        raise error

    return change
