"""A deep copy that works on the peers' models, where `copy.deepcopy` alone does not."""

import copy
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, ModuleType
from typing import TypeVar

from torch import Tensor, nn

from sanain_fast.interop import peers

Model = TypeVar("Model", bound=nn.Module)

# Groups, spaces, field types and analytic bases never change, and some cannot be copied.
_PARTS = ("group", "gspaces", "kernels", "diffops", "nn.field_type")
_CONSTANT = tuple(f"{peer}.{part}" for peer in peers.NAMES for part in _PARTS)
# Nor do these tables of e2cnn's, which hold a string for every weight.
_TABLES = ("_ids_to_basis", "_basis_to_ids")


def modules(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """Return `named_modules`, by identity. The peers compare their bases number by number."""
    found: dict[int, tuple[str, nn.Module]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        found.setdefault(id(module), (name, module))
    return list(found.values())


def _is_constant(value: object) -> bool:
    return type(value).__module__.startswith(_CONSTANT)


def _reachable(model: nn.Module, skipped: Iterable[int]) -> Iterator[object]:
    seen = set(skipped)
    waiting: list[object] = [model]
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif not (_is_constant(value) or isinstance(value, type | ModuleType | FunctionType)):
            waiting += getattr(value, "__dict__", {}).values()


def _rebound(function: FunctionType, cells: dict[int, CellType]) -> FunctionType:
    closure = tuple(cells.get(id(cell), cell) for cell in function.__closure__ or ())
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, closure
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def copied(model: Model) -> Model:
    tables = (vars(module).get(name) for _, module in modules(model) for name in _TABLES)
    memo: dict[int, object] = {id(table): table for table in tables}
    values = list(_reachable(model, memo))
    # A lambda that refers to the model would go on running the original, so it gets new cells.
    owned = {id(value) for value in values if isinstance(value, nn.Module | nn.Parameter)}
    cells: dict[int, CellType] = {}
    for value in values:
        if _is_constant(value):
            memo[id(value)] = value
        elif isinstance(value, Tensor) and not value.is_leaf:  # such as a filter in `eval()`
            memo[id(value)] = value.detach().clone()
        elif isinstance(value, FunctionType):
            filled = [cell for cell in value.__closure__ or () if cell != CellType()]
            if mine := [cell for cell in filled if id(cell.cell_contents) in owned]:
                cells = {id(cell): CellType(cell.cell_contents) for cell in mine} | cells
                memo[id(value)] = _rebound(value, cells)
    twin = copy.deepcopy(model, memo)
    for cell in cells.values():
        cell.cell_contents = copy.deepcopy(cell.cell_contents, memo)
    return twin
