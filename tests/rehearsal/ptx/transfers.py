"""Instructions that move data between memory and registers, or order such moves."""

from dataclasses import dataclass

import numpy as np

from tests.rehearsal.ptx.numbers import BYTES, UNSIGNED, decode
from tests.rehearsal.ptx.threads import executes


def listed(operand):
    return operand if isinstance(operand, list) else [operand]


def _elements(threads, instruction, address, count, writing):
    """Return a space's memory as elements of the instruction's type, and each thread's first."""
    size = BYTES[instruction.kind]
    space = next((each for each in ("shared", "local") if each in instruction.modifiers), "global")
    data, at = threads.locate(instruction, space, address, size * count, threads.active, writing)
    return data.view(UNSIGNED[size]), at // size


@executes("ld")
def load(threads, instruction, result, address):
    registers, kind = listed(result), instruction.kind
    if "param" in instruction.modifiers:
        data = threads.parameters.view(UNSIGNED[BYTES[kind]])
        at = (threads.bits(address.base, 4)[threads.active] + address.offset) // BYTES[kind]
    else:
        data, at = _elements(threads, instruction, address, len(registers), writing=False)
    for index, register in enumerate(registers):
        threads.write(register, decode(threads.for_all(data[at + index]), kind), kind)


@executes("st")
def store(threads, instruction, address, source):
    data, at = _elements(threads, instruction, address, len(listed(source)), writing=True)
    for index, register in enumerate(listed(source)):
        data[at + index] = threads.bits(register, data.itemsize)[threads.active]


@dataclass
class _Copy:
    threads: np.ndarray
    groups: np.ndarray  # to which it belongs, in each of those threads
    positions: np.ndarray  # in shared memory
    values: np.ndarray


@executes("cp")
def copy_asynchronously(threads, instruction, *operands):
    """The target holds NaN until its thread has waited for the copy."""
    action = instruction.modifiers[1]
    if action in ("ca", "cg"):
        _begin_copy(threads, instruction, *operands)
    elif action not in ("commit_group", "wait_group", "wait_all"):
        raise NotImplementedError("only the copies of sm_80")
    if action in ("commit_group", "wait_all"):
        threads.groups[threads.active] += 1
    if action in ("wait_group", "wait_all"):
        _end_copies(threads, *operands)


def _begin_copy(threads, instruction, target, source, size, length=None):
    who, span = threads.active, np.arange(size)
    if getattr(length, "size", 4) == 1:  # a predicate, which says to ignore the source
        lengths = size * ~threads.read(length, "pred")[who]
    else:
        lengths = threads.bits(size if length is None else length, 4)[who]
    values = np.zeros((len(who), size), np.uint8)
    for count in np.unique(lengths[lengths > 0]).tolist():
        some = lengths == count
        data, at = threads.locate(instruction, "global", source, size, who[some])
        values[some, :count] = data[at[:, None] + span[:count]]
    shared, at = threads.locate(instruction, "shared", target, size, who, writing=True)
    shared[at[:, None] + span] = 0xFF
    threads.copies.append(_Copy(who, threads.groups[who], at[:, None] + span, values))


def _end_copies(threads, left_pending=0):
    shared, waiting = threads.spaces["shared"], threads.for_all(np.ones(len(threads.active), bool))
    for copy in threads.copies:
        done = waiting[copy.threads] & (copy.groups < threads.groups[copy.threads] - left_pending)
        if done.any():
            positions = copy.positions[done]
            shared.locate(
                copy.threads[done], positions[:, 0] % shared.stride, positions.shape[1], True
            )
            shared.data[positions] = copy.values[done]
            vars(copy).update({name: values[~done] for name, values in vars(copy).items()})
    threads.copies = [copy for copy in threads.copies if len(copy.threads)]


@executes("bar", "barrier")
def barrier(threads, instruction, *operands):
    if "red" in instruction.modifiers or len(operands) > 1:
        raise NotImplementedError("only the barriers of a whole block or warp")
    if "warp" not in instruction.modifiers:
        threads.spaces["shared"].barrier(threads.active)


@executes("fence", "membar", "prefetch", "griddepcontrol")
def hint(threads, instruction, *operands):
    """These change no value here."""
