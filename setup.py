from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["sanain_fast*"]), "sanain_fast.kernels"],
    package_dir={"sanain_fast.kernels": "kernels"},
)
