"""Build the native kernels with ninja. Where they cannot be built, install without them.

SANAIN_REQUIRE_NATIVE=1   make any failure to build an error
SANAIN_CUDA=0             leave out the CUDA part even though nvcc is found
TORCH_CUDA_ARCH_LIST      the GPUs to build for, such as "8.0;9.0+PTX"
CXXFLAGS_avx2             further flags for one variant of the CPU kernels, or for `bindings`
CXX, CXXFLAGS, LDFLAGS, CUDA_HOME and MAX_JOBS have their usual meanings.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

CSRC = Path(__file__).resolve().parent / "csrc"
REQUIRED = os.environ.get("SANAIN_REQUIRE_NATIVE") == "1"
COMMON = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-DNDEBUG"]

# The CPU kernels are built once for each of these. They are linked in this order, so that a
# template which several of them instantiate is kept in its most portable form.
FLOAT = "-DSANAIN_REAL=float"
AVX2 = [FLOAT, "-mavx2", "-mfma"]
VARIANTS = {"portable": [FLOAT], "portable_double": ["-DSANAIN_REAL=double"]}
X86_VARIANTS = {"avx2": AVX2, "avx512": [*AVX2, *(f"-mavx512{x}" for x in ("f", "dq", "vl", "bw"))]}

MINGW = [
    "-Wa,-muse-unaligned-vector-move",  # GCC takes Windows' stack for aligned to AVX's vectors
    "-Wa,-mbig-obj",
    "-D_USE_MATH_DEFINES",
]

ARCH_NAMES = {"Turing": "7.5", "Ampere": "8.0", "Ada": "8.9", "Hopper": "9.0", "Blackwell": "10.0"}


def flags(name: str) -> list[str]:
    return shlex.split(os.environ.get(name, "").replace(os.sep, "/"))  # shlex drops backslashes


CXX = flags("CXX") or ["c++"]


def find_nvcc() -> str | None:
    if os.environ.get("SANAIN_CUDA") == "0" or os.name == "nt":  # where nvcc needs MSVC
        return None
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("nvcc", path=f"{home / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}")


def cuda_targets(nvcc: str) -> list[str]:
    """Return nvcc's names for the code to embed, such as sm_80 and compute_90."""
    wanted = re.findall(r"[^;\s]+", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    if not wanted:  # 7.5, each major version after it, and PTX for those to come
        codes = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
        known = re.findall(r"sm_(\d+)(\d)\b", codes)
        versions = sorted({(int(major), int(minor)) for major, minor in known})
        wanted = [f"{a}.{b}" for a, b in versions if (a, b) == (7, 5) or (a >= 8 and b == 0)]
        wanted[-1] += "+PTX"
    targets = []
    for entry in wanted:
        name, _, ptx = entry.partition("+")
        number = ARCH_NAMES.get(name, name).replace(".", "")
        targets += [f"sm_{number}"] + [f"compute_{number}"] * bool(ptx)
    return targets


def cuda_runtime_folders(nvcc: str) -> list[str]:
    """Return the -L flags that nvcc itself would link with."""
    plan = subprocess.run([nvcc, "--dryrun", "x.o"], capture_output=True, text=True, check=True)
    lines = re.findall(r"^#\$ LIBRARIES=(.*)", plan.stderr, re.MULTILINE)
    return shlex.split(lines[-1]) if lines else []


def openmp_flags(target: str) -> tuple[list[str], list[str]]:
    """Return the flags to compile and to link with. On Linux the module shares torch's libgomp."""
    library = ["-l:libgomp.so.1"]
    probe = [*CXX, "-shared", "-xc++", os.devnull, "-o", os.devnull, *flags("LDFLAGS"), *library]
    works = "linux" in target and subprocess.run(probe, capture_output=True).returncode == 0
    return (["-DSANAIN_GOMP"], library) if works else ([], [])


def ninja_file(module: Path, nvcc: str | None) -> str:
    cxx = [*CXX, *COMMON, "-ffp-contract=fast", *flags("CXXFLAGS")]
    target = subprocess.check_output([*CXX, "-dumpmachine"], text=True)  # such as x86_64-linux-gnu
    openmp, link = openmp_flags(target)
    link += ["-pthread", *flags("LDFLAGS")]
    if "darwin" in target:
        link += ["-undefined", "dynamic_lookup"]
    if "mingw" in target:  # Python would not find the compiler's own libraries
        cxx += MINGW
        link += ["-static", f"-L{sys.base_prefix}/libs", f"-lpython3{sys.version_info.minor}"]
    home = Path(nanobind.include_dir()).parent
    includes = [sysconfig.get_path("include"), home / "include", home / "ext/robin_map/include"]
    binding = [*cxx, "-fno-strict-aliasing", *(f"-I{path}" for path in includes)]

    objects = {}  # name: (source, compiler and flags)
    if nvcc:
        targets = cuda_targets(nvcc)
        codes = [f"-gencode=arch=compute_{name.split('_')[1]},code={name}" for name in targets]
        host = "-Xcompiler=-fPIC,-fvisibility=hidden"
        objects["cuda.o"] = CSRC / "cuda/warp_copies.cu", [nvcc, "-std=c++17", "-O3", host, *codes]
        binding.append(f'-DSANAIN_CUDA="{" ".join(targets)}"')
        link += [*cuda_runtime_folders(nvcc), "-lcudart_static", "-ldl", "-lrt", "-lpthread"]
    binding += ["-Os", *flags("CXXFLAGS_bindings")]
    objects["nanobind.o"] = home / "src/nb_combined.cpp", binding
    for source in sorted(CSRC.glob("bindings/*.cpp")):
        objects[f"binding_{source.stem}.o"] = source, binding
    for source in sorted(CSRC.glob("*.cpp")):
        objects[f"{source.stem}.o"] = source, [*cxx, *openmp]
    variants = VARIANTS | X86_VARIANTS if target.startswith("x86_64") else VARIANTS
    for variant, options in variants.items():
        command = [*cxx, f"-DSANAIN_VARIANT={variant}", *options, *flags(f"CXXFLAGS_{variant}")]
        for source in sorted(CSRC.glob("cpu/*.cpp")):
            objects[f"{variant}_{source.stem}.o"] = source, command

    def path(value: Path) -> str:
        return re.sub(r"([$ :])", r"$\1", str(value))

    def words(command: list[str]) -> str:
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        return join(command).replace("$", "$$")

    lines = [
        "rule compile\n  command = $compiler -MD -MF $out.d -c $in -o $out",
        "  depfile = $out.d\n  deps = gcc",
        f"rule link\n  command = {words(CXX)} -shared $in -o $out {words(link)}",
        f"build {path(module)}: link {' '.join(objects)}",
    ]
    for name, (source, command) in objects.items():
        lines.append(f"build {name}: compile {path(source)}\n  compiler = {words(command)}")
    return "\n".join(lines) + "\n"


class NinjaBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        module, folder = Path(self.get_ext_fullpath(ext.name)).resolve(), Path(self.build_temp)
        folder.mkdir(parents=True, exist_ok=True)
        jobs = os.environ.get("MAX_JOBS") or str(os.cpu_count() or 1)
        nvcc = find_nvcc()
        for cuda in [nvcc, None] if nvcc and not REQUIRED else [nvcc]:
            try:
                (folder / "build.ninja").write_text(ninja_file(module, cuda), encoding="utf-8")
                subprocess.run(
                    [sys.executable, "-m", "ninja", "-C", folder, "-j", jobs], check=True
                )
                return
            except (OSError, subprocess.CalledProcessError) as error:
                failure = f"could not build {'with' if cuda else 'without'} CUDA: {error}"
                self.warn(failure)
        module.unlink(missing_ok=True)  # never ship one left from an older build
        raise CompileError(failure)


setup(
    packages=[*find_packages(include=["sanain_fast*"]), "sanain_fast.kernels"],
    package_dir={"sanain_fast.kernels": "kernels"},
    ext_modules=[Extension("sanain_fast._native", [], optional=not REQUIRED)],
    cmdclass={"build_ext": NinjaBuild},
)
