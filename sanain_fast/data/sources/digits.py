"""The embedded default: 5,000 MNIST digits with affNIST-style distortions.

`digits.LICENSE.txt` has their credit and licence.
"""

from importlib.resources import files

import numpy as np

from sanain_fast.data.dataset import Data, Request, Split, hold_out
from sanain_fast.data.preprocess.preprocessing import Preprocessing
from sanain_fast.data.sources.distortions import affnist_style

# For `--recipe paper` and the baselines.
DEFAULTS = {"backbone": "small", "epochs": 12, "batch_size": 32, "learning_rate": 5e-3}


def upright() -> Split:
    """Return all the digits as they are, 28×28."""
    with (files(__package__) / "digits.npz").open("rb") as file, np.load(file) as stored:
        return Split(
            stored["images"], stored["labels"].astype(np.int64), Preprocessing(1, (28, 28))
        )


def load(request: Request) -> Data:
    if request.path or request.size:
        raise ValueError("the embedded digits take no path and no --size")
    digits = upright()
    rest, test = hold_out(Split(digits.items, digits.labels, digits.read, affnist_style), 0.2, 0)
    train, val = hold_out(rest, 0.075, 0)
    return Data(
        {"train": train, "val": val, "test": test},
        tuple("0123456789"),
        Preprocessing(1, (40, 40)),
        ("5,000 MNIST digits (LeCun, Cortes and Burges) with affNIST-style distortions",),
        DEFAULTS,
    )
