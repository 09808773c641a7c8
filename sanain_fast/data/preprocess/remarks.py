"""What a user should hear about their samples: gaps, other scales, and leaks between splits."""

from collections import Counter
from collections.abc import Mapping

from sanain_fast.data.dataset import Split
from sanain_fast.data.preprocess.markers import MARKERS
from sanain_fast.data.preprocess.preprocessing import Preprocessing, naming
from sanain_fast.data.preprocess.survey import Survey, survey
from sanain_fast.data.threads import each


class Tally:
    """Counts the samples that deserve each remark, and keeps the first as an example."""

    def __init__(self, preprocessing: Preprocessing, noun: str = "samples") -> None:
        self.preprocessing, self.noun = preprocessing, noun
        self.samples = self.missing = 0
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    @property
    def no_data(self) -> float | None:
        statistics = self.preprocessing.statistics
        return statistics.units.no_data if statistics else None

    def _count(self, remark: str, example: str) -> None:
        self.counts[remark] += 1
        self.examples.setdefault(remark, example)

    def add(self, name: object, sample: Survey) -> None:
        self.samples += 1
        statistics, value_range = self.preprocessing.statistics, self.preprocessing.value_range
        own = f"{name} has {sample.dtype} values from {sample.low:g} to {sample.high:g}"
        if sample.unread:
            self._count("unread", sample.unread[0])
        if sample.flattened:
            self._count("flattened", str(name))
        if statistics is None:
            if value_range:
                low, high = value_range
                if max(sample.high - high, low - sample.low) > high - low:
                    self._count("far", f"{own}, where training had {low:g} to {high:g}")
            return
        both = f"{own}, where training had {statistics.low:g} to {statistics.high:g}"
        if sample.missing:
            self.missing += sample.missing
            self._count("missing", str(name))
        if sample.low in MARKERS:
            self._count("marker", f"{name} has {sample.low:.0f}")
        if statistics.each:
            return
        if statistics.wild(sample):
            self._count("wild", own)
        if (factor := statistics.units.factor(sample.dtype, sample.low, sample.high)) != 1:
            self._count("converted", f"{both}, and is multiplied by {factor:.4g}")
        if statistics.far(sample):
            self._count("far", both)

    def _lines(self, texts: Mapping[str, str]) -> list[str]:
        return [
            f"{self.counts[remark]:,} of {self.samples:,} {self.noun} "
            + text.format(self.examples[remark])
            for remark, text in texts.items()
            if self.counts[remark]
        ]

    def notes(self) -> list[str]:
        return self._lines(
            {
                "missing": f"have NaN or no data, such as {{}}; values left out: {self.missing:,}",
                "flattened": "have an alpha band and are laid on a plain ground, such as {}",
            }
        )

    def warnings(self, training: bool = False) -> list[str]:
        """Of the `training` samples some must be unusual, so only wild ones are named."""
        texts = {
            "unread": "hold further images, which are left out; to read one, give its path as {}",
            "converted": "are taken for pictures of another depth: {}",
            "marker": "may mark missing data by a value: {}; train with --no-data to leave it out",
        }
        if training:
            texts["wild"] = "are on a far larger scale than the rest: {}"
        else:
            texts["far"] = "are far from the training values: {}"
        return self._lines(texts)


def tally(split: Split, preprocessing: Preprocessing, noun: str = "samples") -> Tally:
    """Survey the split, unless that is done or the run remembers no values."""
    found = Tally(preprocessing, noun)

    def look(index: int) -> Survey:
        raster = preprocessing.raster(split.items[index])
        with naming(split.name(index)):
            return survey(raster, found.no_data)

    if preprocessing.statistics or preprocessing.value_range:
        for index, sample in enumerate(split.surveys or each(look, range(len(split)), "checking")):
            found.add(split.name(index), sample)
    return found


def standardisation(preprocessing: Preprocessing) -> str:
    statistics = preprocessing.statistics
    assert statistics
    if statistics.each:
        return "each sample is standardised with its own centre and spread"
    centres, spreads = (
        ", ".join(f"{value:.4g}" for value in values[:4]) + ", ..." * (len(values) > 4)
        for values in (statistics.centre, statistics.spread)
    )
    return f"values are standardised with the centre {centres} and the spread {spreads}"


def leaks(splits: Mapping[str, Split]) -> list[str]:
    """Report the samples of "val" and "test" whose values are those of a training sample."""
    train = splits["train"]
    seen = {s.digest: index for index, s in enumerate(train.surveys or ()) if not s.blank}
    lines = []
    for name in sorted(splits.keys() - {"train"}):
        split = splits[name]
        pairs = [
            (own, seen[s.digest]) for own, s in enumerate(split.surveys or ()) if s.digest in seen
        ]
        if pairs:
            lines.append(
                f"{len(pairs):,} of {len(split):,} {name} samples are identical to training "
                f"samples, so the {name} score is too good: {split.name(pairs[0][0])} is "
                f"{train.name(pairs[0][1])}"
            )
    return lines
