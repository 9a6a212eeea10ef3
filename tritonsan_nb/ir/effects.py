"""What a kernel does besides computing: waiting on other programs, and touching memory unseen."""

from __future__ import annotations

from dataclasses import dataclass

from tritonsan_nb.ir.flow import Slice, dependents, guards, outline, per_kernel
from tritonsan_nb.ir.nodes import ACCESSES, CONTROL, REARRANGEMENTS, Kernel, Op

_ON_POINTERS = {"tt.addptr", "tt.bitcast", "tt.ptr_to_int", "arith.select", "tt.print", "loop.variables", "tt.gather"}


@dataclass(frozen=True)
class Synchronisation:
    waiting_loops: frozenset[Op]
    """The `while` loops that end only when another program changes memory."""
    waits: frozenset[Op]
    """The accesses that those loops wait on."""
    acquires: frozenset[Op]
    """The accesses that order programs: those, and atomics whose result decides a branch or a mask."""


@per_kernel
def synchronisation(kernel: Kernel) -> Synchronisation:
    found = outline(kernel)
    watchers = [op for op in found.accesses if op.results and (op.name != "tt.load" or op.attrs.get("volatile"))]
    if not watchers:
        return Synchronisation(frozenset(), frozenset(), frozenset())
    loops, waits = set(), set()
    for loop in (op for op in found.ops if op.name == "scf.while"):
        condition = Slice(kernel).add(None, guards(loop))
        inside = {op for op in watchers if loop.attrs["loop"] in op.loops and op.results[0] in condition.values}
        if inside:
            loops.add(loop)
            waits |= inside
    deciding = {value for op in found.ops if op.name in CONTROL for value in guards(op)}
    deciding |= {op.operands[1] for op in found.accesses}
    acquires = {op for op in watchers if deciding & dependents(kernel, op.results)}
    return Synchronisation(frozenset(loops), frozenset(waits), frozenset(acquires))


@per_kernel
def unseen_accesses(kernel: Kernel) -> list[Op]:
    """The operations that may touch memory in a way that we cannot follow."""

    def touches(op: Op) -> bool:
        if op.name == "tt.elementwise_inline_asm":
            return "[" in op.attrs["asm_string"]  # how PTX writes an address
        if op.name in ACCESSES or op.name in CONTROL or op.name in REARRANGEMENTS or op.name in _ON_POINTERS:
            return False
        if any(inner.name in ACCESSES or touches(inner) for region in op.regions for inner in region.walk()):
            return True
        return op.name != "ttg.convert_layout" and any(value.type.is_pointer for value in op.operands)

    return [op for op in outline(kernel).ops if touches(op)]
