"""The workloads, as they stand and at other sizes."""

import importlib.util
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
import triton
from case import Case

WORKLOADS = Path(__file__).parents[1] / "workloads"


def module_at(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def workload(name):
    return module_at(WORKLOADS / f"{name}.py")


def _causal(q, k, v):
    """PyTorch takes its fused kernel only for four axes."""
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def _sparse_product(starts, columns, values, x):
    matrix = torch.sparse_csr_tensor(starts, columns, values, (len(starts) - 1, len(x)), check_invariants=False)
    return lambda: matrix @ x


def case(name):
    w = workload(name)
    output, bounds, eager = {
        "vector_add": lambda: (w.out, "proved", lambda: torch.add(w.x, w.y, out=w.out)),
        "softmax": lambda: (w.out, "proved", lambda: torch.softmax(w.x, 1, out=w.out)),
        "matmul": lambda: (w.c, "proved", lambda: torch.mm(w.a, w.b, out=w.c)),
        "attention": lambda: (w.out, "proved", lambda: _causal(w.q, w.k, w.v)),
        "cross_entropy": lambda: (w.loss, "checked", lambda: F.cross_entropy(w.logits, w.labels, reduction="none")),
        "embedding": lambda: (w.out, "checked", lambda: torch.index_select(w.table, 0, w.ids, out=w.out)),
        "spmv": lambda: (w.y, "checked", _sparse_product(w.starts, w.columns, w.values, w.x)),
    }[name]()
    return Case(w.launch, w.verify, bounds, [output], eager)


def _sized(launch, out, expected, bounds="proved"):
    return Case(launch, lambda: torch.testing.assert_close(out, expected(), atol=1e-3, rtol=1e-3), bounds, [out])


def vector_add(scale=1, device="cpu", room=1):
    """`room` lengthens the tensors and leaves the launch as it is."""
    kernel, n = workload("vector_add").add, int(4_000_000 * scale) + 3
    x, y, out = (torch.randn(n * room, device=device) for _ in range(3))
    grid = (triton.cdiv(n, 1024),)
    return _sized(lambda: kernel[grid](x, y, out, n, BLOCK=1024), out[:n], lambda: (x + y)[:n])


def softmax(scale=1, device="cpu"):
    kernel, rows = workload("softmax").softmax, int(4096 * scale)
    x, out = (torch.randn(rows, 1000, device=device) for _ in range(2))
    return _sized(lambda: kernel[(64,)](x, out, rows, 1000, BLOCK=1024), out, lambda: x.softmax(1))


def matmul(scale=1, device="cpu", m=1000, n=1000, k=1000):
    kernel, m = workload("matmul").matmul, int(m * scale)
    a, b, c = (torch.randn(shape, device=device) for shape in ((m, k), (k, n), (m, n)))
    grid = (triton.cdiv(m, 64) * triton.cdiv(n, 64),)
    return _sized(lambda: kernel[grid](a, b, c, m, n, k, BM=64, BN=64, BK=32, GROUP=6), c, lambda: a @ b)


def attention(scale=1, device="cpu", length=1000):
    kernel, heads = workload("attention").attention, int(8 * scale)
    q, k, v, out = (torch.randn(heads, length, 64, device=device) for _ in range(4))
    grid = (triton.cdiv(length, 64), heads)
    return _sized(lambda: kernel[grid](q, k, v, out, length, D=64, BLOCK=64), out, lambda: _causal(q, k, v))


def cross_entropy(scale=1):
    kernel, rows = workload("cross_entropy").cross_entropy, 512 * scale
    logits, labels, loss = torch.randn(rows, 32_000), torch.randint(32_000, (rows,)), torch.empty(rows)
    labels[::7] = -100
    return _sized(
        lambda: kernel[(rows,)](logits, labels, loss, 32_000, BLOCK=4096),
        loss,
        lambda: F.cross_entropy(logits, labels, reduction="none"),
        "checked",
    )


def embedding(scale=1):
    w, tokens = workload("embedding"), 8192 * scale
    ids, out = torch.randint(32_000, (tokens,)), torch.empty(tokens, 256)
    return _sized(lambda: w.embed[(tokens,)](w.table, ids, out, D=256), out, lambda: w.table[ids], "checked")


def spmv(scale=1):
    kernel, rows = workload("spmv").spmv, 2048 * scale
    lengths = torch.randint(0, 200, (rows,))
    starts = F.pad(lengths.cumsum(0), (1, 0))
    columns = torch.randint(4096, (int(starts[-1]),))
    values, x, y = torch.randn(len(columns)), torch.randn(4096), torch.empty(rows)
    return _sized(
        lambda: kernel[(rows,)](starts, columns, values, x, y, BLOCK=64),
        y,
        lambda: torch.zeros(rows).index_add(0, torch.arange(rows).repeat_interleave(lengths), values * x[columns]),
        "checked",
    )
