"""Every training run behind docs/results.md."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Study:
    """Runs of `sanain-fast train` on one data set.

    Attributes:
        flags: those that all rows share.
        rows: each row's own flags, by its name. {data} stands for the data set's path.
        threads: of each run. Runs with one thread go two at a time.
        probes: how many test samples the invariance error is measured on.
        paper: whether it follows `--recipe paper` on digits, and not the defaults.
        distorted: whether it is also tested under affine maps.
    """

    data: str
    flags: str
    rows: dict[str, str]
    seeds: int = 1
    threads: int = 1
    probes: int = 0
    paper: bool = True
    distorted: bool = False

    def flags_of(self, row: str, seed: int) -> str:
        return " ".join(f"{self.flags} {self.rows[row]} --seed {seed}".split())


_BESIDE_BACKBONE = {"default": "", "backbone alone": "--method backbone --frame none"}
_RESNET = "--backbone timm:resnet18.a1_in1k"
_PLAIN_CNN = {"plain CNN": "--method plain --learning-rate 0.003"}  # beat 0.001 and 0.01
_BASELINES = _PLAIN_CNN | {"pretrained ResNet-18": f"{_RESNET} --method one-pass"}
_by_default = partial(Study, threads=2, paper=False)
_on_eurosat = partial(_by_default, "eurosat-1k", distorted=True)
_compared = partial(_by_default, rows=_BESIDE_BACKBONE)
_UNAUGMENTED = "--minutes 10 --augment 0"  # as the published protocols ask
_NARROW = "--backbone small --group SO2 --width 0.5 --epochs 10"
_TERMS = {
    "SANAIN": "",
    "without the variance term": "--variance-weight 0",
    "without the range term": "--range-weight 0",
    "without both": "--variance-weight 0 --range-weight 0",
    "the backbone alone": "--method backbone",
    "`--method stretched-conv`": "--method stretched-conv",
    "SANAIN with `--pose learned`": "--pose learned",
}
_PLAIN_RATE = "--learning-rate 0.003"
_PEERS = {
    "Augerino, 2 copies": f"--method augerino-averaged --copies 2 {_PLAIN_RATE}",
    "Augerino, 4 copies": f"--method augerino-averaged --copies 4 {_PLAIN_RATE}",
    "Lila, 2 copies": f"--method lila --copies 2 --burn-in 2 --tune-samples 32 {_PLAIN_RATE}",
    "CNN with augmentation": f"--method cnn {_PLAIN_RATE}",
}

STUDIES = {
    "paper-terms": Study("affnist-2k", f"{_NARROW} --learning-rate 0.01", _TERMS, seeds=2),
    "paper-peers": Study("affnist-2k", _NARROW, _PEERS),
    "any-pose": _compared("affnist", "--minutes 5 --pose any", probes=250),
    "sim2mnist-style": _compared("sim2mnist", "--minutes 10"),
    "sim2mnist-clutter": _compared("sim2mnist-clutter", "--minutes 10"),
    "rs-mnist": _compared("rs-mnist", _UNAUGMENTED),
    "rs-mnist-centred": _compared("rs-mnist-centred", _UNAUGMENTED),
    "mnist-scale": _compared("mnist-scale", _UNAUGMENTED),
    "upright": _compared("upright", _UNAUGMENTED),
    "modelnet10": _compared("modelnet10", "--minutes 10"),
    "plankton": _compared("plankton", "--minutes 3", seeds=3),
    "textures": _compared("textures", "--minutes 3", seeds=3),
    "eurosat": _on_eurosat("--minutes 5", _BESIDE_BACKBONE, seeds=3),
    "eurosat-baselines": _on_eurosat("--minutes 5", _BASELINES),
    "eurosat-frozen": _on_eurosat(f"{_RESNET} --freeze", {"frozen": ""}),
    "pretrained": _on_eurosat(f"--minutes 10 {_RESNET}", {"fine-tuned": ""}, seeds=3),
    "pretrained-baselines": _on_eurosat("--minutes 10", _BASELINES),
    "vessels": _by_default("vessels", "--minutes 5", {"default": ""}, seeds=3),
    "vessels-baselines": _by_default("vessels", "--minutes 5", _PLAIN_CNN),
    "solar": _by_default("solar", "", {"default": ""}, seeds=3),
    "few-labels": _by_default(
        "plankton-10",
        "--minutes 3",
        {"the labels alone": "", "with the unlabelled files": "--unlabelled {data}-unlabelled"},
        seeds=3,
    ),
    "nuclei": _by_default("bbbc039", "--minutes 3", {"default": ""}, seeds=3),
    "balls": _by_default("balls", "--minutes 3", {"default": ""}),
    "digits": _by_default("digits", "", {"default": ""}, seeds=3),
    "affnist-style": _by_default("affnist", "--minutes 60", {"default": ""}),
}
