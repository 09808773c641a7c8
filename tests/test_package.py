"""The package as it is built."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
WITHOUT_KERNELS = """
import sys, warnings
sys.meta_path[:] = [f for f in sys.meta_path if "editable" not in repr(f).lower()]
import torch, sanain_fast as sf
warnings.simplefilter("always")
model = sf.SANAIN(sf.models.create("small"))
for _ in range(2):
    model(torch.randn(2, 1, 12, 12), torch.tensor([0, 1])).loss.backward()
assert "escnn" not in sys.modules
print(sf.__file__)
"""


def test_installs_and_says_so_once_without_a_compiler(tmp_path):
    source = tmp_path / "source"
    left_out = shutil.ignore_patterns(".*", "*.so", "build", "__pycache__", "*.egg-info")
    shutil.copytree(
        ROOT,
        source,
        ignore=lambda at, names: left_out(at, names) | ({"runs"} if Path(at) == ROOT else set()),
    )
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", source]
    environment = os.environ | {"CXX": str(tmp_path / "none"), "SANAIN_REQUIRE_NATIVE": "0"}
    subprocess.run(build, cwd=tmp_path, env=environment, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
        wheel.extractall(tmp_path)
    assert {"sanain_fast/kernels/warp_conv.py", "sanain_fast/data/sources/digits.npz"} <= names
    assert all(name.startswith("sanain_fast") for name in names)

    command = [sys.executable, "-c", WITHOUT_KERNELS]
    run = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert run.stdout.startswith(str(tmp_path))
    assert run.stderr.count("running on its plain PyTorch fallbacks") == 1
