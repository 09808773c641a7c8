import os
import time

import pytest

# Our kernels ask for huge pages. This has torch do the same for the peers' tensors.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@pytest.fixture
def measure(benchmark):
    """Time a function for about four seconds, after one call to warm up, and label the result."""

    def run(function, table, case, row, **figures):
        benchmark.group = f"{table}: {case}"
        benchmark.extra_info.update(table=table, case=case, row=row, **figures)
        function()
        start = time.perf_counter()
        function()
        rounds = min(max(round(4 / (time.perf_counter() - start)), 3), 100)
        benchmark.pedantic(function, rounds=rounds)

    return run


@pytest.fixture
def note(benchmark):
    """Keep the figures that a function returns, in place of its own time."""

    def run(function, table, case, row):
        benchmark.group = "not times: see extra_info"
        figures = benchmark.pedantic(function, rounds=1)
        benchmark.extra_info.update(table=table, case=case, row=row, **figures)

    return run
