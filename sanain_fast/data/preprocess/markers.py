"""Finding a value such as -9999 that marks missing data in files that do not say so."""

from collections import Counter

from sanain_fast.data.dataset import Data

MARKERS = (-999, -9999, -32767, -32768, -99999, -(2**31))  # that often stand for no data
_LOOKED_AT = 8  # samples
_GAP, _LEAST_GAP = 0.1, 100  # to the next value: a share of the others' range, and a number


def undeclared(data: Data) -> float | None:
    """Return the usual marker that lies far below all other training values, if one does."""
    train = data.splits.get("train")
    lows = [sample.low for sample in train.surveys or ()] if train else []
    counts = Counter(low for low in lows if low in MARKERS)
    if not (train and counts):
        return None
    marker, alone = counts.most_common(1)[0][0], False
    for index in [index for index, low in enumerate(lows) if low == marker][:_LOOKED_AT]:
        values = data.preprocessing.raster(train.items[index]).values
        if (others := values[values > marker]).size:
            least, most = float(others.min()), float(others.max())
            if least - marker < max(_GAP * (most - least), _LEAST_GAP):
                return None
            alone = True
    return marker if alone else None
