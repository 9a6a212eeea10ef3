"""The workloads' kernels at small sizes, and what small slips make of them."""

import ast
import random
from dataclasses import replace
from pathlib import Path

from .cases import HEADER, Case, Storage, View

WORKLOADS = Path(__file__).parent.parent / "workloads"
_MARGIN = 4


def _vector(values, dtype="int64"):
    padded = [0] * _MARGIN + values + [0] * _MARGIN
    return View(Storage(dtype, len(padded), padded.__getitem__), (len(values),), (1,), _MARGIN)


def _floats(count):
    """Eighths, which float32 holds exactly."""
    rng = random.Random(count)
    return _vector([rng.randint(-16, 16) / 8 for _ in range(count)], "float32")


# No size is a multiple of its block, and no two strides are equal.
LAUNCHES = {
    "vector_add": ("add", (3,), [_floats(21), _floats(21), _floats(21), 21, 8]),
    "softmax": ("softmax", (2,), [_floats(5 * 6), _floats(5 * 6), 5, 6, 8]),
    "embedding": ("embed", (3,), [_floats(5 * 4), _vector([4, 0, 2]), _floats(3 * 4), 4]),
    "cross_entropy": ("cross_entropy", (3,), [_floats(3 * 6), _vector([0, -100, 5]), _floats(3), 6, 4]),
    "spmv": (
        "spmv",
        (3,),
        [_vector([0, 5, 5, 7]), _vector([0, 1, 2, 4, 5, 3, 5]), _floats(7), _floats(6), _floats(3), 4],
    ),
    "matmul": ("matmul", (6,), [_floats(5 * 19), _floats(19 * 3), _floats(5 * 3), 5, 3, 19, 2, 2, 16, 2]),
    "attention": ("attention", (2, 2), [*(_floats(2 * 17 * 16) for _ in range(4)), 17, 16, 16]),
}
_STRIDES = {"matmul": ("M", "N", "K"), "softmax": ("rows", "cols"), "attention": ("T", "D")}


def original(workload):
    kernel, grid, values = LAUNCHES[workload]
    tree = ast.parse((WORKLOADS / f"{workload}.py").read_text())
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef) and node.decorator_list}
    names = [argument.arg for argument in functions[kernel].args.args]
    source = HEADER + "\n".join(map(ast.unparse, functions.values())) + "\n"
    return Case(source, grid, dict(zip(names, values, strict=True)), kernel)


def _slips(node, strides):
    """Pairs of a part of the node and the text that replaces it."""
    text = ast.unparse
    if isinstance(node, ast.Call):
        if any(keyword.arg == "mask" for keyword in node.keywords):
            yield node, text(ast.Call(node.func, node.args, []))
        if text(node.func) in ("range", "tl.range"):
            yield from ((bound, f"({text(bound)} {sign} 1)") for bound in node.args[:2] for sign in "+-")
        if text(node.func) == "tl.program_id":
            yield from ((node, f"({text(node)} {sign} 1)") for sign in "+-")
    elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Lt):
        left, right = text(node.left), text(node.comparators[0])
        yield from ((node, f"{left} {form}") for form in (f"<= {right}", f"< {right} + 1", f"< {right} - 1"))
    elif isinstance(node, ast.BinOp):
        if isinstance(node.op, ast.BitAnd):
            yield from ((node, f"({text(half)})") for half in (node.left, node.right))
        elif isinstance(node.op, ast.Mod):
            yield node, f"({text(node.left)})"
        elif isinstance(node.op, ast.Mult) and text(node.right) in strides:
            yield from ((node.right, other) for other in strides if other != text(node.right))


def mutants(workload):
    """By a description, each launch with one slip."""
    case, found = original(workload), {}
    for node in ast.walk(ast.parse(case.source)):
        for part, text in _slips(node, _STRIDES.get(workload, ())):
            lines = case.source.splitlines(keepends=True)
            line = lines[part.lineno - 1]
            lines[part.lineno - 1] = line[: part.col_offset] + text + line[part.end_col_offset :]
            found[f"{workload}:{part.lineno}:{part.col_offset} {text}"] = replace(case, source="".join(lines))
    return found
