"""Instructions that the 32 lanes of a warp take together.

A register of all 32 holds a tile of 8 rows. Four lanes in a row hold one row of it.
"""

import numpy as np

from tests.rehearsal.ptx.numbers import decode
from tests.rehearsal.ptx.threads import executes
from tests.rehearsal.ptx.transfers import listed


def _tile(threads, register, kind):
    """Return [warp, row, column]."""
    return decode(threads.bits(register, 4), kind).reshape(threads.count // 32, 8, -1)


def _register(tile):
    return np.ascontiguousarray(tile).reshape(-1).view(np.uint32)


def _rows_in_memory(threads, instruction, address, tiles, writing):
    """Return shared memory in halves, and where each [tile, active warp, row, column] lies.

    The first eight lanes give the addresses of the first tile's rows, and so on.
    """
    if "m8n8" not in instruction.modifiers:
        raise NotImplementedError("only tiles of 8 × 8")
    who = threads.active[threads.active % 32 < 8 * tiles]
    data, starts = threads.locate(instruction, "shared", address, 16, who, writing)
    at = (starts.reshape(-1, tiles, 8, 1) // 2 + np.arange(8)).swapaxes(0, 1)
    return data.view(np.uint16), at.swapaxes(2, 3) if "trans" in instruction.modifiers else at


@executes("ldmatrix")
def load_tiles(threads, instruction, result, address):
    data, tiles = _rows_in_memory(threads, instruction, address, len(listed(result)), False)
    for register, at in zip(listed(result), tiles, strict=True):
        threads.write(register, threads.for_all(_register(data[at])))


@executes("stmatrix")
def store_tiles(threads, instruction, address, source):
    data, tiles = _rows_in_memory(threads, instruction, address, len(listed(source)), True)
    for register, at in zip(listed(source), tiles, strict=True):
        data[at] = threads.bits(register, 4)[threads.active].view(np.uint16).reshape(at.shape)


@executes("movmatrix")
def transpose_tile(threads, instruction, result, source):
    halves = np.ascontiguousarray(threads.bits(source, 4)).view(np.uint16)
    threads.write(result, _register(halves.reshape(-1, 8, 8).swapaxes(1, 2)))


@executes("mma")
def multiply_tiles(threads, instruction, result, left, right, summand):
    """result = left · rightᵀ + summand, of [16, k], [8, k] and [16, 8], summed in float32."""
    sums, kind = instruction.kinds[:2]
    if sums != "f32" or kind not in ("f16", "bf16", "tf32") or "sp" in instruction.modifiers:
        raise NotImplementedError("only dense products of f16, bf16 or tf32, summed in f32")
    packed = kind if kind == "tf32" else f"{kind}x2"

    def side_by_side(registers):
        return np.concatenate([_tile(threads, each, packed) for each in registers], 2, dtype="f4")

    a = np.concatenate([side_by_side(left[0::2]), side_by_side(left[1::2])], 1)
    product = a @ side_by_side(right).swapaxes(1, 2)
    # A lane has two neighbours in a row, and the two that lie eight rows below them.
    parts = product.reshape(-1, 2, 32, 2).transpose(1, 3, 0, 2).reshape(4, -1)
    totals = [part + threads.read(each, "f32") for part, each in zip(parts, summand, strict=True)]
    for register, total in zip(result, totals, strict=True):
        threads.write(register, total, "f32")
    if threads.tally:
        threads.tally.multiply_adds += 16 * 8 * a.shape[2] * len(threads.active) // 32


@executes("shfl")
def shuffle(threads, instruction, result, source, lane, limits, members):
    mode, own = instruction.modifiers[1], threads.lanes
    given, limits = threads.read(lane, "s32") & 31, threads.read(limits, "s32")
    segment = (limits >> 8) & 31  # the bits of its own lane that each keeps
    bound = own & segment | limits & 31 & ~segment
    other = {
        "up": own - given,
        "down": own + given,
        "bfly": own ^ given,
        "idx": own & segment | given & ~segment,
    }[mode]
    valid = other >= bound if mode == "up" else other <= bound
    values = threads.bits(source, 4)[threads.ids - own + np.where(valid, other, own)]
    for register, found in zip(listed(result), (values, valid), strict=False):
        threads.write(register, found)


@executes("vote")
def vote(threads, instruction, result, predicate, members):
    present = threads.for_all(np.ones(len(threads.active), bool)).reshape(-1, 32)
    votes = threads.read(predicate, "pred").reshape(-1, 32) & present
    found = {
        "any": votes.any(1),
        "all": (votes == present).all(1),
        "ballot": np.packbits(votes, 1, bitorder="little").view(np.uint32)[:, 0],
    }[instruction.modifiers[1]]
    threads.write(result, found.repeat(32))


@executes("redux")
def reduce_warp(threads, instruction, result, source, members):
    if (threads.read(members, "s32")[threads.active] != -1).any():
        raise NotImplementedError("only whole warps")
    ways = {"add": np.add, "min": np.fmin, "max": np.fmax}
    ways |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    values = threads.read(source, instruction.kind).reshape(-1, 32)
    found = ways[instruction.modifiers[1]].reduce(values, 1)
    threads.write(result, found.repeat(32), instruction.kind)
