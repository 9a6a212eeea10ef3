"""Words a finding and its advice, the same way for the symbolic walk and for the checks on data."""

from __future__ import annotations

import ast
from typing import Any

from tritonsan_nb.ir.flow import Slice
from tritonsan_nb.ir.nodes import Op
from tritonsan_nb.launch import Launch, TensorView
from tritonsan_nb.results import (
    ASSERTION,
    DIVISION_BY_ZERO,
    OUT_OF_BOUNDS,
    OVERFLOW,
    RACE,
    UNINITIALIZED,
    Finding,
    Note,
    Tile,
    Witness,
)

_VERBS = {"load": "load from", "store": "store to", "atomic": "atomic on"}
_SIGNS = {"arith.addi": "sum", "arith.subi": "difference", "arith.muli": "product"}


def _kind_of(launch: Launch, op: Op) -> str:
    return launch.kernel.accesses[op.attrs["access"]].op


def _access_to(launch: Launch, op: Op, view: TensorView | None) -> str:
    target = f"`{view.name}` ({view.describe()})" if view else "an address that is in no tensor"
    return f"{_VERBS[_kind_of(launch, op)]} {target}"


def _finding(kind: str, launch: Launch, op: Op, witness: Witness, view: TensorView | None, **fields: Any) -> Finding:
    return Finding(
        kind=kind,
        kernel=launch.kernel.name,
        span=op.span,
        tensor=view.name if view else None,
        witness=witness,
        calls=op.calls,
        config=None if launch.config is None else dict(launch.config),
        access=op.attrs.get("access"),
        **fields,
    )


def _place(view: TensorView, offset: int, misaligned: bool) -> str:
    if offset < 0:
        where = "just before the start" if offset == -1 else f"{-offset:,} before the start"
    elif offset >= view.extent:
        where = "just past the end" if offset == view.extent else f"{offset - view.extent + 1:,} past the last"
    elif misaligned:
        where = "at an address that is not aligned for this type"
    elif view.start + (offset + 1) * view.itemsize > view.storage_bytes:
        where = "past the end of a storage that was shrunk"
    else:
        where = "in a gap between the view's own elements"
    return f"element {offset}, {where}"


def _named(text: str, value: int) -> str:
    return f"{text} = {value}" if text.isidentifier() else str(value)


def _ragged_loop(launch: Launch, witness: Witness) -> str | None:
    """A loop in its last iteration whose end is no multiple of its step, if the launch's scalars say so."""
    scalars = dict(launch.scalars)
    for step in reversed(witness.loops):
        loop = launch.kernel.loops[step.loop]
        if loop.calls or len(loop.arguments) != 3 or loop.arguments[0] != "0" or step.iteration + 1 != step.trips:
            continue
        stop, stride = (int(text) if text.isdigit() else scalars.get(text) for text in loop.arguments[1:])
        if isinstance(stop, int) and isinstance(stride, int) and stride > 0 and stop % stride:
            return f"{_named(loop.arguments[1], stop)} is no multiple of {_named(loop.arguments[2], stride)}"
    return None


def _ragged_edge(launch: Launch, op: Op, view: TensorView, witness: Witness) -> str | None:
    """An axis of the view that is no multiple of the tile, where the witness is the first lane past its edge."""
    shape = op.operands[0].type.shape
    sizes = view.shape if len(view.shape) >= len(shape) else (view.numel,)
    for size, block, lane in zip(reversed(sizes), reversed(shape), reversed(witness.lane)):
        if size % block and lane == size % block:
            return f"the tensor's size {size} is no multiple of the tile's {block}"
    return None


def _bounds_advice(launch: Launch, op: Op, view: TensorView, witness: Witness) -> str:
    info, offset = launch.kernel.accesses[op.attrs["access"]], witness.offset or 0
    address = Slice(launch.kernel).add(None, op.operands[:1])
    guard = "its mask lets that lane through" if info.masked else f"this {info.op} has no mask"
    if window := op.attrs.get("window"):
        clipped = "descriptor" if window == "descriptor" else "block pointer, on the axes of `boundary_check`,"
        return f"a {clipped} clips to the shape that it was given, and that reaches outside `{view.name}`"
    if 0 <= offset < view.extent:
        return f"`{view.name}` has strides {view.strides}: index it with them, or make it contiguous first"
    if source := min(address.reads(), key=lambda read: read.span.line, default=None):
        return f"the address depends on what `{source.span.text}` read, and {guard}"
    if offset < 0 and any(inner.name == "arith.remsi" for inner in address.ops):
        return "`%` keeps the sign of its left side, as in C: add the modulus before taking the remainder"
    if 0 in view.strides and view.numel > view.extent:
        return f"`{view.name}` is expanded, with strides {view.strides}, and holds only {view.extent} in memory"
    ragged = offset >= 0 and (_ragged_loop(launch, witness) or _ragged_edge(launch, op, view, witness))
    if ragged:
        return f"{ragged} and {guard}"
    return f"`{view.name}` ends at element {view.extent - 1} and {guard}" if offset >= 0 else guard


def out_of_bounds(
    launch: Launch, op: Op, view: TensorView | None, witness: Witness, tile: Tile | None, misaligned: bool = False
) -> Finding:
    message = f"out-of-bounds {_access_to(launch, op, view)}"
    if view is None:
        label, advice = "a null or stale address", "keep each tensor alive for as long as a table holds its address"
    else:
        label, advice = _place(view, witness.offset or 0, misaligned), _bounds_advice(launch, op, view, witness)
    return _finding(OUT_OF_BOUNDS, launch, op, witness, view, message=message, label=label, help=advice, tile=tile)


def overflow(
    launch: Launch, op: Op, view: TensorView, witness: Witness, tile: Tile | None, meant: int | None, culprit: Op | None
) -> Finding:
    """`meant` is the offset without the wrap, or None if it is the mask that went wrong."""
    part = "mask" if meant is None else "address"
    label = (
        "a wrapped number flips this lane's mask" if meant is None else f"element {witness.offset}, in place of {meant}"
    )
    notes: tuple[Note, ...] = ()
    advice = "compute the offset in `tl.int64` from its first operand on"
    if culprit is not None:
        bits = culprit.type.bits
        what = _SIGNS.get(culprit.name, "cast")
        notes = (Note(f"this {what} does not fit in {bits} bits", culprit.span),)
        if what == "cast":
            advice = f"keep the value wide: do not narrow it to {bits} bits"
        elif bits < 64:
            operand = _operand_to_widen(culprit)
            advice = f"widen `{operand}` with `.to(tl.int64)` before the {what} is formed, not after"
    message = f"integer overflow in the {part} of a {_access_to(launch, op, view)}".replace("a atomic", "an atomic")
    return _finding(
        OVERFLOW, launch, op, witness, view, message=message, label=label, help=advice, notes=notes, tile=tile
    )


def _operand_to_widen(op: Op) -> str:
    """The source text of an operand that is computed at run time, since a constexpr has no `.to`."""
    try:
        statement = ast.parse(op.span.text).body[0]
    except SyntaxError:
        return op.span.text
    node = statement.value if isinstance(statement, ast.Expr) else statement
    if isinstance(node, ast.AugAssign):
        return ast.unparse(node.target)
    if not isinstance(node, ast.BinOp):
        return op.span.text
    first = op.operands[0].op
    return ast.unparse(node.right if first is not None and first.name == "arith.constant" else node.left)


def race(
    launch: Launch, store: Op, view: TensorView, witness: Witness, tile: Tile | None, other: Op, rival: Witness
) -> Finding:
    kind = _kind_of(launch, other)
    does = {"load": "loads it", "store": "stores another value to it", "atomic": "updates it atomically"}[kind]
    advice = {
        "load": "give each element to one program, write to a separate output, or update it with `tl.atomic_add`",
        "store": "give each element to one program, or combine the values with an atomic",
        "atomic": "programs run in no fixed order: initialise the element before the launch",
    }[kind]
    programs = f"{_short(launch, witness)} and {_short(launch, rival)}"
    message = f"race between programs {programs} on `{view.name}` ({view.describe()})"
    note = Note(f"program {_short(launch, rival)} {does} here, and nothing orders the two", other.span, rival)
    label = f"program {_short(launch, witness)} stores element {witness.offset}"
    return _finding(
        RACE, launch, store, witness, view, message=message, label=label, help=advice, notes=(note,), tile=tile
    )


def _short(launch: Launch, witness: Witness) -> str:
    axes = 3 if launch.grid[2] > 1 else 2 if launch.grid[1] > 1 else 1
    return str(witness.program[:axes]) if axes > 1 else str(witness.program[0])


def division_by_zero(launch: Launch, op: Op, witness: Witness, reaches: Op | None = None) -> Finding:
    sign = "%" if "rem" in op.name else "//"
    notes = (Note("that lane's result is used here", reaches.span),) if reaches and reaches is not op else ()
    advice = "replace a zero divisor before dividing, as in `tl.where(d == 0, 1, d)`: a later `tl.where` is too late"
    message = f"integer `{sign}` by zero"
    return _finding(
        DIVISION_BY_ZERO, launch, op, witness, None, message=message, label="the divisor is 0", help=advice, notes=notes
    )


def assertion(launch: Launch, op: Op, witness: Witness) -> Finding:
    if op.name == "tt.assert":
        message = "tl.device_assert fails" + (f": {op.attrs['message']}" if op.attrs.get("message") else "")
        advice = (
            "if the lane is padding, give the assertion a `mask=`" if witness.lane else "check the launch's arguments"
        )
    else:
        message, advice = (
            "tl.assume is false",
            "the compiler optimises on an assumption, so a false one may break anything",
        )
    return _finding(ASSERTION, launch, op, witness, None, message=message, label="false here", help=advice)


def uninitialized(
    launch: Launch, op: Op, view: TensorView, witness: Witness, tile: Tile | None, reaches: Op
) -> Finding:
    message = f"uninitialized {_access_to(launch, op, view)}"
    label = f"element {witness.offset}, which nothing has written"
    notes = () if reaches is op else (Note("the value is used here", reaches.span),)
    advice = f"`{view.name}` comes from `torch.empty`: allocate it with `torch.zeros`, or write it first"
    return _finding(
        UNINITIALIZED, launch, op, witness, view, message=message, label=label, help=advice, notes=notes, tile=tile
    )
