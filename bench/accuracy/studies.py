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
        paper: whether it follows `--recipe paper`, and not the defaults.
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


_SMALL_BUDGET = "--backbone small --epochs 8"
_RATES = {
    "SANAIN": ("", (0.003, 0.01, 0.03)),
    "CNN with augmentation": ("--method cnn", (0.001, 0.003, 0.01)),
    # While its ranges are 0, Lila's copies are all the same.
    "Lila": ("--method lila --copies 1 --burn-in 8", (0.001, 0.003)),
}
_STEERABLE, _PLAIN = "--learning-rate 0.01", "--learning-rate 0.001"  # from pilot-rates
_METHODS = {
    "SANAIN, uniaxial": _STEERABLE,
    "SANAIN, crossed": f"{_STEERABLE} --scaling crossed",
    "backbone alone": f"{_STEERABLE} --method backbone",
    "CNN with augmentation": f"{_PLAIN} --method cnn",
    "Augerino": f"{_PLAIN} --method augerino",
    "Lila": f"{_PLAIN} --method lila --copies 2 --burn-in 2 --tune-samples 32",
    "SANAIN without the variance term": f"{_STEERABLE} --variance-weight 0",
    "SANAIN without the range term": f"{_STEERABLE} --range-weight 0",
    "SANAIN with cross-entropy alone": f"{_STEERABLE} --variance-weight 0 --range-weight 0",
}
_BESIDE_BACKBONE = {"SANAIN": "", "backbone alone": "--method backbone"}
_RESNET = "--backbone timm:resnet18.a1_in1k"
_PLAIN_CNN = {"plain CNN": "--method plain --learning-rate 0.003"}  # beat 0.001 and 0.01
_BASELINES = _PLAIN_CNN | {"pretrained ResNet-18": f"{_RESNET} --method one-pass"}
_by_default = partial(Study, threads=2, paper=False)
_on_eurosat = partial(_by_default, "eurosat-1k", distorted=True)

STUDIES = {
    "eurosat": _on_eurosat("--minutes 5", {"default": ""}, seeds=3),
    "eurosat-baselines": _on_eurosat("--minutes 5", _BASELINES),
    "eurosat-frozen": _on_eurosat(f"{_RESNET} --freeze", {"frozen": ""}),
    "pretrained": _on_eurosat(f"--minutes 10 {_RESNET}", {"fine-tuned": ""}, seeds=3),
    "pretrained-baselines": _on_eurosat("--minutes 10", _BASELINES),
    "vessels": _by_default("vessels", "--minutes 5", {"default": ""}, seeds=3),
    "vessels-baselines": _by_default("vessels", "--minutes 5", _PLAIN_CNN),
    "solar": _by_default("solar", "", {"default": ""}, seeds=3),
    "plankton": _by_default("plankton", "", {"default": ""}),
    "few-labels": _by_default(
        "plankton-10",
        "--minutes 3",
        {"the labels alone": "", "with the unlabelled files": "--unlabelled {data}-unlabelled"},
        seeds=3,
    ),
    "textures": _by_default("textures", "", {"default": ""}),
    "nuclei": _by_default("bbbc039", "--minutes 3", {"default": ""}, seeds=3),
    "balls": _by_default("balls", "--minutes 3", {"default": ""}),
    "digits": _by_default("digits", "", {"default": ""}, seeds=3),
    "affnist-style": _by_default("affnist", "--minutes 60", {"default": ""}),
    "sim2mnist-style": _by_default("sim2mnist-whole", "--minutes 60", {"default": ""}),
    "upright": _by_default("upright", "--minutes 20 --pose learned", {"default": ""}),
    "any-pose": _by_default("affnist", "--minutes 5 --pose any", {"default": ""}, probes=250),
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
    "pilot-variance": Study(
        "affnist-2k-pilot",
        f"{_SMALL_BUDGET} {_STEERABLE}",
        {f"variance weight {weight}": f"--variance-weight {weight}" for weight in (0.001, 1)},
        probes=250,
    ),
    "recipe": Study("affnist", "--recipe affnist-cpu", {"SANAIN": ""}, threads=2, probes=250),
    "methods": Study("affnist-2k", _SMALL_BUDGET, _METHODS, seeds=3, probes=250),
    "sim2mnist": Study(
        "sim2mnist",
        f"--backbone sim2mnist --size 48 --scaling isotropic --epochs 3 {_STEERABLE}",
        _BESIDE_BACKBONE
        | {f"fixed at {end}": f"--fixed-range --init-range {end}" for end in (1.1, 1.5, 2.2, 4)},
    ),
    "cifar10": Study("cifar10", f"--backbone small --epochs 12 {_STEERABLE}", _BESIDE_BACKBONE),
    "modelnet10": Study(
        "modelnet10",
        f"--backbone shrec17 --epochs 3 --batch-size 16 {_STEERABLE}",
        _BESIDE_BACKBONE,
    ),
}
