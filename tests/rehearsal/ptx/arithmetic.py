"""Instructions that each thread takes on its own registers."""

from functools import reduce

import numpy as np

from tests.rehearsal.ptx.numbers import BYTES, NUMPY, UNSIGNED
from tests.rehearsal.ptx.threads import executes

_FORMULAS = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "rem": np.fmod,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "rcp": np.reciprocal,
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "copysign": lambda sign, size: np.copysign(size, sign),
}
_ORDERS = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _clamped(values, instruction):
    if "sat" in instruction.modifiers and values.dtype.kind == "f":
        return np.clip(np.nan_to_num(values), 0, 1)
    return np.maximum(values, 0) if "relu" in instruction.modifiers else values


def _rounded(exact, instruction, kind):
    """Round a more precise number down, up or towards zero, if the instruction says so."""
    ways = {"rm": -np.inf, "rp": np.inf, "rz": 0}
    way = next((ways[each] for each in instruction.modifiers if each in ways), None)
    if way is None:
        return exact
    nearest = exact.astype(NUMPY[kind])
    beyond = np.abs(nearest) > np.abs(exact) if way == 0 else (exact - nearest) * way > 0
    return np.where(beyond, np.nextafter(nearest, nearest.dtype.type(way)), nearest)


@executes(*_FORMULAS)
def formula(threads, instruction, result, *operands):
    kind = instruction.kind
    values = _FORMULAS[instruction.opcode](*(threads.read(each, kind) for each in operands))
    threads.write(result, _clamped(values, instruction), kind)


@executes("mul", "mad", "fma")
def multiply(threads, instruction, result, left, right, summand=None):
    kind, modifiers = instruction.kind, instruction.modifiers
    a, b = threads.read(left, kind), threads.read(right, kind)
    if a.dtype.kind == "f":  # in more digits, so that it is rounded once
        product = a.astype(np.longdouble if kind == "f64" else np.float64) * b
    elif "wide" in modifiers:
        kind = f"{kind[0]}{16 * BYTES[kind]}"
        product = a.astype(NUMPY[kind]) * b.astype(NUMPY[kind])
    elif "hi" in modifiers:
        product = (a.astype(object) * b.astype(object) >> 8 * BYTES[kind]).astype(a.dtype)
    else:
        product = a * b
    if summand is not None:
        product = product + threads.read(summand, kind)
    threads.write(result, _clamped(_rounded(product, instruction, kind), instruction), kind)


@executes("div")
def divide(threads, instruction, result, left, right):
    a, b = threads.read(left, instruction.kind), threads.read(right, instruction.kind)
    quotient = a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # towards zero
    threads.write(result, quotient, instruction.kind)


@executes("min", "max")
def extreme(threads, instruction, result, *operands):
    keeps_nan = {"min": np.minimum, "max": np.maximum}
    drops_nan = {"min": np.fmin, "max": np.fmax}
    pick = (keeps_nan if "NaN" in instruction.modifiers else drops_nan)[instruction.opcode]
    values = reduce(pick, (threads.read(each, instruction.kind) for each in operands))
    threads.write(result, _clamped(values, instruction), instruction.kind)


@executes("setp")
def compare(threads, instruction, result, left, right, other=None):
    a, b = threads.read(left, instruction.kind), threads.read(right, instruction.kind)
    order, unordered = instruction.modifiers[0], (a != a) | (b != b)
    if order in ("nan", "num"):
        truth = unordered == (order == "nan")
    else:
        truth = _ORDERS[order[:2]](a, b) | (unordered & order.endswith("u"))
    results = result if isinstance(result, list) else [result]
    for register, values in zip(
        results, truth.T if truth.ndim > 1 else (truth, ~truth), strict=False
    ):
        if other is not None:
            values = _FORMULAS[instruction.modifiers[1]](values, threads.read(other, "pred"))
        threads.write(register, values)


@executes("selp")
def select(threads, instruction, result, yes, no, condition):
    size, truth = BYTES[instruction.kind], threads.read(condition, "pred")
    threads.write(result, np.where(truth, threads.bits(yes, size), threads.bits(no, size)))


@executes("mov", "cvta")
def move(threads, instruction, result, source):
    """It also packs and unpacks. Each space's addresses serve as generic ones."""
    size = BYTES[instruction.kind]
    if isinstance(source, list):
        parts = np.stack([threads.bits(each, size // len(source)) for each in source], 1)
        threads.write(result, parts.view(UNSIGNED[size])[:, 0])
    elif isinstance(result, list):
        whole = np.ascontiguousarray(threads.bits(source, size))[:, None]
        for register, part in zip(result, whole.view(UNSIGNED[size // len(result)]).T, strict=True):
            threads.write(register, part)
    elif instruction.kind == "pred":
        threads.write(result, threads.read(source, "pred"))
    else:
        threads.write(result, threads.bits(source, size))


@executes("cvt")
def convert(threads, instruction, result, *sources):
    kind, given = instruction.kinds
    values = threads.read(sources[0], given)
    if len(sources) == 2:  # the first goes into the high half
        values = np.stack([threads.read(sources[1], given), values], 1)
    for modifier in _TO_WHOLE.keys() & instruction.modifiers:
        values = _TO_WHOLE[modifier](values)
    if kind[0] in "su" and (values.dtype.kind == "f" or "sat" in instruction.modifiers):
        limits = np.iinfo(NUMPY[kind])
        values = np.clip(np.nan_to_num(values.astype(np.longdouble)), limits.min, limits.max)
    else:
        values = _clamped(_rounded(values, instruction, kind), instruction)
    threads.write(result, values, kind)


@executes("shl", "shr")
def shift(threads, instruction, result, source, amount):
    values, count = threads.read(source, instruction.kind), threads.bits(amount, 4)
    width = 8 * values.itemsize
    steps = np.minimum(count, width - 1).astype(values.dtype)
    shifted = values << steps if instruction.opcode == "shl" else values >> steps
    if values.dtype.kind == "u":
        shifted = shifted * (count < width)
    threads.write(result, shifted, instruction.kind)


def _joined(threads, low, high):
    return threads.bits(high, 4).astype(np.uint64) << np.uint64(32) | threads.bits(low, 4)


@executes("shf")
def funnel_shift(threads, instruction, result, low, high, amount):
    count = threads.bits(amount, 4)
    count = count % 32 if "wrap" in instruction.modifiers else np.minimum(count, 32)
    steps = 32 - count if "l" in instruction.modifiers else count
    threads.write(result, _joined(threads, low, high) >> steps)


@executes("bfe")
def extract_field(threads, instruction, result, source, start, length):
    values = threads.read(source, instruction.kind)
    start, length = (threads.bits(each, 1).astype(values.dtype) for each in (start, length))
    spare = values.dtype.type(8 * values.itemsize) - length
    threads.write(result, (values << (spare - start)) >> spare, instruction.kind)


@executes("bfi")
def insert_field(threads, instruction, result, source, into, start, length):
    size = BYTES[instruction.kind]
    start, one = threads.bits(start, size), threads.bits(1, size)
    field = ((one << threads.bits(length, size)) - one) << start
    inserted = (threads.bits(source, size) << start) & field
    threads.write(result, threads.bits(into, size) & ~field | inserted)


@executes("popc", "clz", "brev")
def count_bits(threads, instruction, result, source):
    values = np.ascontiguousarray(threads.read(source, instruction.kind))
    bits = np.unpackbits(values[:, None].view(np.uint8), 1, bitorder="little")
    if instruction.opcode == "brev":
        found = np.packbits(bits[:, ::-1], 1, bitorder="little").view(values.dtype)[:, 0]
    else:
        found = (bits if instruction.opcode == "popc" else bits[:, ::-1].cumsum(1) == 0).sum(1)
    threads.write(result, found)


@executes("prmt")
def permute_bytes(threads, instruction, result, low, high, selector):
    if instruction.modifiers != ("b32",):
        raise NotImplementedError("only the default mode")
    choices = (threads.bits(selector, 4)[:, None] >> np.arange(0, 16, 4, dtype=np.uint32)) & 15
    picked = np.take_along_axis(_joined(threads, low, high)[:, None].view(np.uint8), choices % 8, 1)
    signs = (picked.view(np.int8) >> 7).view(np.uint8)
    threads.write(result, np.where(choices < 8, picked, signs).view(np.uint32)[:, 0])


@executes("lop3")
def look_up(threads, instruction, result, a, b, c, table):
    inputs = [threads.bits(each, 4) for each in (c, b, a)]
    found = threads.bits(0, 4)
    for row in range(8):
        if table >> row & 1:
            factors = (bits if row >> at & 1 else ~bits for at, bits in enumerate(inputs))
            found = found | reduce(np.bitwise_and, factors)
    threads.write(result, found)
