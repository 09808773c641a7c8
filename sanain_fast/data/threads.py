"""Reading many files on a few threads, which the decoders allow."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def each(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> Iterator[Result]:
    """Map in order, only a few items ahead, so that results do not pile up and a fault ends it."""
    threads = min(8, os.cpu_count() or 1)
    ahead: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as executor:
        for item in tqdm(items, title, leave=False, disable=None, delay=1):
            ahead.append(executor.submit(function, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
