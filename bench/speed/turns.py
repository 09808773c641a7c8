"""Time rows in turns, so that a drift in the machine's speed touches all of them alike."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import geometric_mean, median, quantiles
from typing import NamedTuple

Step = Callable[[], object]
Turn = Callable[[], float]  # runs a row for a while, and gives the seconds of one call
Times = dict[str, list[float]]  # each row's seconds, round by round

PAUSE = 0.03  # seconds after a turn, in which its idle threads stop spinning
# A row that loses each of the first so many rounds to a rival, by this factor, runs no more.
TRIAL_ROUNDS, HOPELESS = 2, 1.25
# Slow rows stop after so many rounds, once those have taken so many seconds.
LEAST_ROUNDS, LONG_ENOUGH = 3, 30.0


class Ratio(NamedTuple):
    """The quartiles of the rounds' own ratios."""

    low: float
    median: float
    high: float


def timed(step: Step, seconds: float, pause: float = PAUSE) -> Turn:
    """Return a turn that repeats `step` for so many seconds, and gives its median time."""

    def turn() -> float:
        taken: list[float] = []
        end = time.perf_counter() + seconds
        while not taken or time.perf_counter() < end:
            start = time.perf_counter()
            step()
            taken.append(time.perf_counter() - start)
        time.sleep(pause)
        return median(taken)

    return turn


def _contending(times: Times, rivals: Sequence[Collection[str]]) -> list[str]:
    def beaten(row: str, group: Collection[str]) -> bool:
        others = [times[other] for other in group if other in times]
        return any(min(_quotients(times[row], other)) > HOPELESS for other in others)

    def stays(row: str) -> bool:
        groups = [group for group in rivals if row in group]
        return not groups or not all(beaten(row, group) for group in groups)

    return [row for row in times if stays(row)]


def in_turns(
    turns: Mapping[str, Turn],
    rounds: int,
    rivals: Sequence[Collection[str]] = (),
    long_enough: float = math.inf,
) -> Times:
    """Give every row one turn a round. Every other round runs in reverse.

    `rivals` are groups of rows of which only the fastest matters. A row stops early if it is
    hopeless in all of its groups. All stop early once their times add up to `long_enough`.
    """
    times: Times = {row: [] for row in turns}
    rows = list(turns)
    for done in range(rounds):
        if done >= LEAST_ROUNDS and sum(map(sum, times.values())) >= long_enough:
            break
        if done == TRIAL_ROUNDS:
            rows = _contending(times, rivals)
        for row in reversed(rows) if done % 2 else rows:
            times[row].append(turns[row]())
    return times


def _quotients(over: Sequence[float], under: Sequence[float]) -> list[float]:
    """A row that stopped early is compared in the rounds that it ran."""
    return [a / b for a, b in zip(over, under, strict=False)]


def ratio(over: Sequence[float], under: Sequence[float]) -> Ratio:
    each = _quotients(over, under)
    return Ratio(*(each * 3 if len(each) == 1 else quantiles(each, method="inclusive")))


def mean_ratio(ratios: Collection[Ratio]) -> Ratio:
    return Ratio(*map(geometric_mean, zip(*ratios, strict=True)))


class Pace(NamedTuple):
    """How thoroughly a run times its rows."""

    rounds: int
    warms_up: bool = True
    compiles: str = "auto"  # or "always" or "never": where escnn is timed under torch.compile

    def times(
        self,
        steps: Mapping[str, Step],
        seconds: float,
        rivals: Sequence[Collection[str]] = (),
        warm: bool = False,
    ) -> Times:
        """Time slow steps, in turns of so many seconds. They may be `warm` already."""
        if self.warms_up and not warm:
            for step in steps.values():
                step()
        turns = {row: timed(step, seconds) for row, step in steps.items()}
        return in_turns(turns, self.rounds, rivals, LONG_ENOUGH)

    def times_of_short(self, steps: Mapping[str, Step], seconds: float) -> Times:
        """Time short steps that share torch's threads, in three times the rounds and no pauses."""
        for step in steps.values():
            step()
        turns = {row: timed(step, seconds, 0) for row, step in steps.items()}
        return in_turns(turns, 3 * self.rounds)
