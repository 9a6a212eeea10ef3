"""Our kernels for the ten cases of TileLens's benchmark.

Each has the loops, the branches on loaded data and the kinds of access that its case has there, and takes the same
values as constants, since those decide how much work a sanitizer does.
"""

import triton
import triton.language as tl


@triton.jit
def gemm(a, b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TILE: tl.constexpr, SLIP: tl.constexpr):
    lane = tl.arange(0, TILE)
    rows = (tl.program_id(0) * TILE + lane)[:, None]
    cols = (tl.program_id(1) * TILE + lane)[None, :]
    acc = tl.zeros((TILE, TILE), tl.float32)
    for step in range(K // TILE):
        depth = step * TILE + lane
        left = tl.load(a + rows * K + (depth + SLIP)[None, :])
        acc += tl.dot(left, tl.load(b + depth[:, None] * N + cols), input_precision="ieee")
    tl.store(c + rows * N + cols, acc)


@triton.jit
def take(source, picks, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(source + tl.load(picks + at)))


@triton.jit
def number_cells(out, ROWS: tl.constexpr, COLS: tl.constexpr):
    for row in range(ROWS):
        for col in range(COLS):
            tl.store(out + (row * COLS + col), row * COLS + col)


@triton.jit
def read_through(x, N: tl.constexpr, BLOCK: tl.constexpr):
    window = tl.make_block_ptr(x, (N,), (1,), (0,), (BLOCK,), (0,))
    for _ in range(N // BLOCK):
        tl.load(window, boundary_check=(0,))
        window = tl.advance(window, (BLOCK,))


@triton.jit
def jensen_shannon(student, teacher, labels, loss, grad, V, beta, kept, IGNORED: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    first = row * V
    if tl.load(labels + row) == IGNORED:
        for start in range(0, V, BLOCK):
            col = start + tl.arange(0, BLOCK)
            tl.store(grad + first + col, 0.0, mask=col < V)
        return
    for start in range(0, V, BLOCK):
        col = start + tl.arange(0, BLOCK)
        live = col < V
        log_q = tl.load(student + first + col, mask=live, other=0.0).to(tl.float32)
        log_p = tl.load(teacher + first + col, mask=live, other=0.0).to(tl.float32)
        p, q = beta * tl.exp(log_p), (1 - beta) * tl.exp(log_q)
        log_mix = tl.log(p + q)
        slope = q * (log_q - log_mix) / kept
        tl.store(loss + first + col, p * (log_p - log_mix) / kept + slope, mask=live)
        tl.store(grad + first + col, slope, mask=live)


@triton.jit
def scale_rows(x, factor, width, BLOCK: tl.constexpr):
    row = x + tl.program_id(0).to(tl.int64) * width
    by = tl.load(factor)
    for start in range(0, width, BLOCK):
        col = start + tl.arange(0, BLOCK)
        live = col < width
        tl.store(row + col, by * tl.load(row + col, mask=live), mask=live)


@triton.jit
def norm_short_rows(x, out, means, scales, M, N, eps, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    col = tl.arange(0, BLOCK)[None, :]
    at, live = rows[:, None] * N + col, (rows[:, None] < M) & (col < N)
    tile = tl.load(x + at, mask=live, other=0.0)
    mean = tl.sum(tile, 1) / N
    centred = tl.where(live, tile - mean[:, None], 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 1) / N + eps)
    tl.store(means + rows, mean, mask=rows < M)
    tl.store(scales + rows, scale, mask=rows < M)
    tl.store(out + at, centred * scale[:, None], mask=live)


@triton.jit
def norm_row(x, out, means, scales, M, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    col = tl.arange(0, BLOCK)
    live = col < N
    tile = tl.load(x + row * N + col, mask=live, other=0.0)
    mean = tl.sum(tile, 0) / N
    centred = tl.where(live, tile - mean, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 0) / N + eps)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    tl.store(out + row * N + col, centred * scale, mask=live)


@triton.jit
def norm_long_row(x, out, means, scales, M, N, eps, BLOCK: tl.constexpr):
    """Forwards for the moments and backwards for the output, with a mask on the last block alone."""
    row = tl.program_id(0).to(tl.int64)
    lane = tl.arange(0, BLOCK)
    last = (N - 1) // BLOCK * BLOCK
    sums = tl.zeros((BLOCK,), tl.float32)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, last, BLOCK):
        tile = tl.load(x + row * N + start + lane)
        sums += tile
        squares += tile * tile
    for start in range(last, N, BLOCK):
        tile = tl.load(x + row * N + start + lane, mask=start + lane < N, other=0.0)
        sums += tile
        squares += tile * tile
    mean = tl.sum(sums, 0) / N
    scale = 1 / tl.sqrt(tl.sum(squares, 0) / N - mean * mean + eps)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    for start in range(last, N, BLOCK):
        col = start + lane
        tile = tl.load(x + row * N + col, mask=col < N, other=0.0)
        tl.store(out + row * N + col, (tile - mean) * scale, mask=col < N)
    for back in range(BLOCK, N, BLOCK):
        col = last - back + lane
        tl.store(out + row * N + col, (tl.load(x + row * N + col) - mean) * scale)


@triton.jit
def norm_backward(x, upstream, means, scales, grad, M, N, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    mean = tl.load(means + rows, mask=rows < M, other=0.0)
    scale = tl.load(scales + rows, mask=rows < M, other=0.0)
    plain = tl.zeros((ROWS, BLOCK), tl.float32)
    weighted = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, N, BLOCK):
        col = (start + tl.arange(0, BLOCK))[None, :]
        at, live = rows * N + col, (rows < M) & (col < N)
        up = tl.load(upstream + at, mask=live, other=0.0)
        plain += up
        weighted += up * (tl.load(x + at, mask=live, other=0.0) - mean) * scale
    shift, tilt = tl.sum(plain, 1)[:, None] / N, tl.sum(weighted, 1)[:, None] / N
    for start in range(0, N, BLOCK):
        col = (start + tl.arange(0, BLOCK))[None, :]
        at, live = rows * N + col, (rows < M) & (col < N)
        normed = (tl.load(x + at, mask=live, other=0.0) - mean) * scale
        tl.store(grad + at, (tl.load(upstream + at, mask=live, other=0.0) - shift - tilt * normed) * scale, mask=live)


@triton.jit
def swish(x):
    return tl.sigmoid(x) * x


@triton.jit
def swiglu(gate, value, out, stride, N: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at, live = tl.program_id(0).to(tl.int64) * stride + col, col < N
    gated = swish(tl.load(gate + at, mask=live, other=0.0)) * tl.load(value + at, mask=live, other=0.0)
    tl.store(out + at, gated, mask=live)


@triton.jit
def swiglu_backward(gate, value, upstream, stride, N: tl.constexpr, BLOCK: tl.constexpr):
    """Each input is replaced by its gradient."""
    col = tl.arange(0, BLOCK)
    at, live = tl.program_id(0).to(tl.int64) * stride + col, col < N
    g = tl.load(gate + at, mask=live, other=0.0)
    v = tl.load(value + at, mask=live, other=0.0)
    up = tl.load(upstream + at, mask=live, other=0.0)
    opening = tl.sigmoid(g)
    tl.store(gate + at, up * v * opening * (1 + g - g * opening), mask=live)
    tl.store(value + at, up * g * opening, mask=live)


@triton.jit
def cross_entropy(
    logits, labels, loss, V, kept, ignored, SMOOTHING: tl.constexpr, MEAN: tl.constexpr, BLOCK: tl.constexpr
):
    """The logits are replaced by their gradient."""
    token = tl.program_id(0).to(tl.int64)
    row = logits + token * V
    label = tl.load(labels + token)
    if label == ignored:
        for start in range(0, V, BLOCK):
            col = start + tl.arange(0, BLOCK)
            tl.store(row + col, 0.0, mask=col < V)
        return
    share = 1.0 / kept if MEAN else 1.0
    aimed = (1 - SMOOTHING) * tl.load(row + label)
    peak = float("-inf")
    total = 0.0
    for start in range(0, V, BLOCK):
        col = start + tl.arange(0, BLOCK)
        tile = tl.load(row + col, mask=col < V, other=float("-inf"))
        if SMOOTHING > 0:
            aimed += SMOOTHING / V * tl.sum(tl.where(col < V, tile, 0.0), 0)
        higher = tl.maximum(peak, tl.max(tile, 0))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(tile - higher), 0)
        peak = higher
    normaliser = peak + tl.log(total)
    for start in range(0, V, BLOCK):
        col = start + tl.arange(0, BLOCK)
        tile = tl.load(row + col, mask=col < V, other=0.0)
        tl.store(row + col, (tl.exp(tile - normaliser) - SMOOTHING / V) * share, mask=col < V)
    tl.debug_barrier()
    tl.store(row + label, tl.load(row + label) - (1 - SMOOTHING) * share)
    tl.store(loss + token, (normaliser - aimed) * share)
