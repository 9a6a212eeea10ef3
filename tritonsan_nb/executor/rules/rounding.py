"""Rounding other than PyTorch's: once and not twice, or in a direction.

A mode has PTX's name: `rn` is to the nearest, `rz` toward zero, `rd` down and `ru` up.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from tritonsan_nb.executor.rules.values import array, bits

Exact = tuple[Tensor, Tensor]
"""The float64 nearest to a result, and a number with the sign of what the result has beyond it."""


def directed(nearest: Tensor, excess: Tensor, mode: str) -> Tensor:
    if mode == "rn":
        return nearest
    if mode == "rz":
        wrong, toward = excess.sign() * nearest.sign() < 0, 0.0
    else:
        wrong, toward = (excess < 0, -math.inf) if mode == "rd" else (excess > 0, math.inf)
    return torch.where(wrong, torch.nextafter(nearest, nearest.new_full((), toward)), nearest)


def _to_odd(nearest: Tensor, excess: Tensor) -> Tensor:
    """The last bit records that something was lost, so that rounding again to fewer bits is as good as once."""
    inexact = (excess < 0) | (excess > 0)
    return (bits(directed(nearest, excess, "rz")) | inexact).view(nearest.dtype)


def to_odd_float32(x: Tensor) -> Tensor:
    if x.dtype != torch.float64:
        return x.float()
    nearest = x.float()
    return _to_odd(nearest, x - nearest)


def narrow(x: Tensor, dtype: torch.dtype, mode: str = "rn") -> Tensor:
    nearest = x.float() if dtype == torch.float32 else to_odd_float32(x).to(dtype)
    return nearest if mode == "rn" else directed(nearest, x.double() - nearest, mode)


def rounded(result: Exact, dtype: torch.dtype, mode: str) -> Tensor:
    return directed(*result, mode) if dtype == torch.float64 else narrow(_to_odd(*result), dtype, mode)


def _minding_overflow(nearest: Tensor, excess: Tensor, *operands: Tensor) -> Exact:
    overflowed = nearest.isinf()
    for operand in operands:
        overflowed = overflowed & operand.isfinite()
    return nearest, torch.where(overflowed, -nearest, excess.nan_to_num(0.0, 0.0, 0.0))


def exact_sum(a: Tensor, b: Tensor) -> Exact:
    total = a + b
    part = total - a
    return _minding_overflow(total, (a - (total - part)) + (b - part), a, b)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    high = ((bits(x) + (1 << 26)) & -(1 << 27)).view(torch.float64)
    return high, x - high


def exact_product(a: Tensor, b: Tensor) -> Exact:
    """Dekker's: the products of halves of 26 bits are exact."""
    (a1, a0), (b1, b0), product = _halves(a), _halves(b), a * b
    return _minding_overflow(product, a1 * b1 - product + a1 * b0 + a0 * b1 + a0 * b0, a, b)


def exact_quotient(a: Tensor, b: Tensor) -> Exact:
    quotient = a / b
    product, excess = exact_product(quotient, b)
    return _minding_overflow(quotient, (a - product - excess) * b.sign(), a, b.sign().reciprocal())


def square_root(x: Tensor) -> Tensor:
    """Correctly rounded, which PyTorch's is not on every processor."""
    if x.element_size() < 4:
        return x.sqrt()
    with np.errstate(all="ignore"):
        return torch.from_numpy(np.sqrt(array(x)))


def exact_root(x: Tensor) -> Exact:
    root = square_root(x)
    square, excess = exact_product(root, root)
    return _minding_overflow(root, x - square - excess, x)


def exact_fma(a: Tensor, b: Tensor, c: Tensor) -> Exact:
    """Boldo and Melquiond's: the two small parts are added with rounding to odd."""
    scale = 1 + (a * b).isinf()  # a product that overflows may come back into range
    product, product_excess = exact_product(a / scale, b)
    total, total_excess = exact_sum(product, c / scale)
    small = _to_odd(*exact_sum(product_excess, total_excess))
    nearest, excess = exact_sum(total, small)
    plain = ~total.isfinite() | (small == 0)
    nearest = torch.where(c.isinf() & a.isfinite() & b.isfinite(), c, torch.where(plain, total, nearest) * scale)
    return _minding_overflow(nearest, excess, a, b, c)


def exact_integer(x: Tensor, signed: bool) -> Exact:
    """Of an int64."""
    high = x >> 32 if signed else x >> 32 & 0xFFFFFFFF
    return exact_sum(high.double() * 2.0**32, (x & 0xFFFFFFFF).double())
