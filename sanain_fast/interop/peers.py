"""Where escnn and e2cnn differ. Neither is imported here: a model that uses one has done that."""

import sys
from types import ModuleType

from sanain_fast.interop.types import (
    BasisExpansion,
    Field,
    FilterInfo,
    SampledBasis,
)

NAMES = ("escnn", "e2cnn")


def loaded() -> list[ModuleType]:
    return [sys.modules[f"{name}.nn"] for name in NAMES if f"{name}.nn" in sys.modules]


def name_of(value: object) -> str:
    """Return the library that a layer or a field type comes from, through any subclasses."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next(package for package in packages if package in NAMES)


def tensor_class(value: object) -> type:
    return sys.modules[f"{name_of(value)}.nn"].GeometricTensor


def irrep_sizes(field: Field) -> list[int]:
    group = field.group
    if name_of(field) == "e2cnn":
        return [group.irreps[name].size for name in field.irreps]
    return [group.irrep(*label).size for label in field.irreps]


def escaped(field: Field) -> str:
    """Return a field's name as it stands in the names of buffers."""
    return field.name.replace(".", "^")


def sampled_basis(expansion: BasisExpansion, pair: tuple[str, str]) -> SampledBasis:
    """Return the module that holds the filters from one kind of field to another."""
    return getattr(expansion, f"block_expansion_{tuple(name.replace('.', '^') for name in pair)}")


def frequency(filter_info: FilterInfo) -> int:
    key = "irrep:frequency" if "irrep:frequency" in filter_info else "frequency"
    return abs(int(filter_info[key]))


def vector_size(field: Field, nonlinearity: str) -> int:
    """Return the size of the vectors in an induced field, which ends its nonlinearity's name."""
    name = next(name for name in field.supported_nonlinearities if name.startswith(nonlinearity))
    return int(name.rpartition("_")[2])
