"""The ten cases of TileLens's benchmark, with its sizes and launch counts.

The sizes are those of benchmarks/bench_sanitizer.py at commit 01055c1 of Deep-Learning-Profiling-Tools/tilelens, the
present name of triton-viz. That script also times the making of some tensors. Here all of them are made beforehand,
so `verify` holds after one run of the launches.
"""

from itertools import product

import ten_kernels as kernels
import torch
import torch.nn.functional as F
from case import Case, together
from torch.testing import assert_close
from triton import cdiv, next_power_of_2

GEMMS = [(64, 64, 64, 16), (128, 128, 128, 16), (64, 128, 64, 16), (128, 64, 128, 16)]
GEMMS += [(64, 64, 64, 32), (128, 128, 128, 32), (64, 128, 128, 32)]
NESTS = [(4, 8), (8, 4), (4, 16), (16, 4), (8, 8), (8, 16), (16, 8)]
SWIGLU_WIDTHS = [512, 1024, 2048, 4096, 8192, 768, 1536, 3072, 6144, 256, 640]
VOCABULARIES = [512, 1024, 2048, 4096, 8192, 16384, 32000]
LARGE_JSD = [(256, 1600), (128, 2048), (64, 1024)]
SMALL_JSD = [(256, 800), (256, 1600), (256, 3200), (128, 1024), (128, 2048), (128, 4096)]
SMALL_JSD += [(64, 512), (64, 1024), (64, 2048)]


def _gemm(m, n, k, tile, slip):
    a, b, c = torch.randn(m, k), torch.randn(k, n), torch.empty(m, n)
    read = F.pad(a.flatten()[slip:], (0, slip)).view(m, k)  # A load past the end gives 0.
    return Case(
        lambda: kernels.gemm[(m // tile, n // tile)](a, b, c, M=m, N=n, K=k, TILE=tile, SLIP=slip),
        lambda: assert_close(c, read @ b, atol=1e-3, rtol=1e-3),
        "error" if slip else "proved",
        [c],
    )


def _indirect_load():
    source, picks, out = torch.randn(1024), torch.arange(1024, dtype=torch.int32), torch.empty(1024)
    return Case(
        lambda: kernels.take[(16,)](source, picks, out, BLOCK=64), lambda: assert_close(out, source), "checked", [out]
    )


def _nested_loop(rows, cols):
    out = torch.empty(128, dtype=torch.int32)
    return Case(
        lambda: kernels.number_cells[(1,)](out, ROWS=rows, COLS=cols),
        lambda: assert_close(out[: rows * cols].long(), torch.arange(rows * cols)),
        outputs=[out],
    )


def _block_pointer():
    x = torch.randn(4096)
    before = x.clone()
    return Case(lambda: kernels.read_through[(16,)](x, N=4096, BLOCK=64), lambda: assert_close(x, before))


def _jsd(rows, hidden, vocabulary, dtype, beta, ignored):
    student, teacher = (torch.randn(rows, vocabulary).log_softmax(1).to(dtype) for _ in range(2))
    labels = torch.randint(vocabulary, (rows,))
    labels[: rows // 2] = ignored
    live = (labels != ignored)[:, None]
    kept = int(live.sum())
    loss, grad = torch.zeros(rows, vocabulary), torch.empty_like(student)
    scaled, factor = torch.randn(rows, hidden, dtype=dtype), torch.tensor(0.5, dtype=dtype)
    before, blocks = scaled.clone(), (next_power_of_2(vocabulary), next_power_of_2(hidden))

    def launch():
        kernels.jensen_shannon[(rows,)](
            student, teacher, labels, loss, grad, vocabulary, beta, kept, IGNORED=ignored, BLOCK=blocks[0]
        )
        kernels.scale_rows[(rows,)](scaled, factor, hidden, BLOCK=blocks[1])

    def verify():
        log_q, log_p = student.double().requires_grad_(), teacher.double()
        log_mix = (beta * log_p.exp() + (1 - beta) * log_q.exp()).log()
        to_mix = [F.kl_div(log_mix, side, reduction="none", log_target=True) for side in (log_p, log_q)]
        expected = (beta * to_mix[0] + (1 - beta) * to_mix[1]) * live
        expected.sum().backward()
        assert_close(loss.double() * kept, expected, atol=1e-7, rtol=1e-3)
        assert_close(grad.double() * kept, log_q.grad, atol=1e-7, rtol=1e-2)
        assert_close(scaled, before / 2)

    return Case(launch, verify, outputs=[grad])


def _layer_norm(m, n, forward, programs, **blocks):
    x, upstream = torch.randn(m, n), torch.randn(m, n)
    out, grad, means, scales = torch.empty(m, n), torch.empty(m, n), torch.empty(m), torch.empty(m)
    groups = cdiv(m, 4)

    def launch():
        forward[(programs,)](x, out, means, scales, m, n, 1e-5, **blocks)
        kernels.norm_backward[(groups,)](x, upstream, means, scales, grad, m, n, ROWS=4, BLOCK=1024)

    def verify():
        expected = torch.autograd.functional.vjp(lambda x: F.layer_norm(x, (n,)), x, upstream)
        assert_close((out, grad), expected, atol=1e-4, rtol=1e-3)

    return Case(launch, verify, outputs=[out, grad, means, scales])


def _swiglu(n):
    gate, value, upstream, out = (torch.randn(4, n) for _ in range(4))
    grads, block = (gate.clone(), value.clone()), next_power_of_2(n)

    def launch():
        kernels.swiglu[(4,)](gate, value, out, n, N=n, BLOCK=block)
        kernels.swiglu_backward[(4,)](*grads, upstream, n, N=n, BLOCK=block)

    def verify():
        expected = torch.autograd.functional.vjp(lambda g, v: F.silu(g) * v, (gate, value), upstream)
        assert_close((out, grads), expected, atol=1e-4, rtol=1e-3)

    return Case(launch, verify, outputs=[out])


def _cross_entropy(vocabulary, reduction, smoothing):
    logits, labels, loss = torch.randn(4, vocabulary), torch.randint(vocabulary, (4,)), torch.empty(4)
    grad, constants = logits.clone(), (smoothing, reduction == "mean", next_power_of_2(vocabulary))

    def reference(logits):
        return F.cross_entropy(logits, labels, reduction=reduction, label_smoothing=smoothing)

    return Case(
        lambda: kernels.cross_entropy[(4,)](grad, labels, loss, vocabulary, 4, -100, *constants),
        lambda: assert_close(
            (loss.sum(), grad), torch.autograd.functional.vjp(reference, logits), atol=1e-7, rtol=1e-3
        ),
        "checked",
        [loss],
    )


_PARTS = {
    "gemm": lambda: [_gemm(*sizes, slip=0) for sizes in GEMMS],
    "gemm_oob": lambda: [_gemm(*sizes, slip=1) for sizes in GEMMS],
    "indirect_load": lambda: [_indirect_load()],
    "nested_loop": lambda: [_nested_loop(*trips) for trips in NESTS],
    "block_pointer_loop_advance": lambda: [_block_pointer()],
    "liger_jsd": lambda: [
        _jsd(512, *sizes, dtype, *settings)
        for sizes, dtype, settings in product(LARGE_JSD, (torch.bfloat16, torch.float32), ((0.5, -100), (0.1, 42)))
    ],
    "flaggems_layernorm": lambda: [
        _layer_norm(64, 36, kernels.norm_short_rows, 4, ROWS=16, BLOCK=64),
        _layer_norm(1, 40999, kernels.norm_long_row, 1, BLOCK=1024),
        _layer_norm(64, 256, kernels.norm_row, 64, BLOCK=256),
    ],
    "swiglu": lambda: [_swiglu(width) for width in SWIGLU_WIDTHS],
    "cross_entropy": lambda: [_cross_entropy(*each) for each in product(VOCABULARIES, ("sum", "mean"), (0.0, 0.1))],
    "fused_linear_jsd": lambda: [
        _jsd(4, *sizes, torch.float32, beta, -100) for sizes, beta in product(SMALL_JSD, (0.5, 0.1))
    ],
}


def case(name):
    return together(_PARTS[name]())
