"""Every training run behind docs/results.md."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Study:
    """Runs of `sanain-fast train` on one data set.

    Attributes:
        flags: those that all rows share.
        rows: each row's own flags, by its name.
        threads: of each run. Runs with one thread go two at a time.
        probes: how many test samples the invariance error is measured on.
    """

    data: str
    flags: str
    rows: dict[str, str]
    seeds: int = 1
    threads: int = 1
    probes: int = 0


_SMALL_BUDGET = "--backbone small --epochs 8"
_RATES = {
    "SANAIN": ("", (0.003, 0.01, 0.03)),
    "CNN with augmentation": ("--method cnn", (0.001, 0.003, 0.01)),
    # While its ranges are 0, Lila's copies are all the same.
    "Lila": ("--method lila --copies 1 --burn-in 8", (0.001, 0.003)),
}

STUDIES = {
    "pilot-rates": Study(
        "affnist-2k-pilot",
        _SMALL_BUDGET,
        {
            f"{name} at {rate}": f"{flags} --learning-rate {rate}"
            for name, (flags, rates) in _RATES.items()
            for rate in rates
        },
    ),
    # The epochs give each backbone about the same time.
    "pilot-recipe": Study(
        "affnist-10k-pilot",
        "--learning-rate 0.01",
        {
            "small": "--backbone small --epochs 4",
            "small, shifted": "--backbone small --epochs 4 --max-shift 2",
            "sim2mnist": "--backbone sim2mnist --epochs 4",
            "affnist": "--backbone affnist --epochs 1",
        },
    ),
}
