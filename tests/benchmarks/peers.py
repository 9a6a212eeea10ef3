"""The peers, on the same launches and tensors as ours. Every time is a median.

As on our side, an unrelated launch pays for what a process does once, and the case runs once before it is timed. If
that run takes over `SLOW_SECONDS` it is the only sample, since what it has to prepare takes milliseconds.
"""

import sys
import time
from functools import partial
from unittest import mock

import case as cases
import triton
from case import load, warm_up
from measuring import SLOW_SECONDS, Clock, Failure, Figure, Memory, median_time


def _once(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _steady(work):
    memory = Memory()
    figure = Figure(_once(work), memory.mib)
    return figure if figure.seconds > SLOW_SECONDS else Figure(median_time(work), figure.mib)


def tilelens(group, name):
    """Warm and, for the ten, launched again. Inside a timing are the traced launches.

    Every jit function gets a sanitizer of its own, as under TileLens's command, that records faults and goes on.
    Warm keeps the rewritten functions and drops the set of launches seen and the loop constraints. Launched again,
    it keeps both. In 3.1.1 being in that set spares a launch only its first program, so the two times are often alike.

    On the cross_entropy workload it stops after the first program, whose label is the ignored one, and so checks no
    access to the logits. It raises no false alarm, so that time counts as it stands.
    """
    from tilelens import clear, trace
    from tilelens.clients.sanitizer.sanitizer import SymbolicSanitizer, _fn_symbolic_cache_set

    clients, jit = [], triton.jit

    def traced(kernel):
        clients.append(SymbolicSanitizer(abort_on_error=False))
        return trace(client=clients[-1])(kernel)

    def forget_verdicts():
        clear()
        _fn_symbolic_cache_set.clear()
        for client in clients:
            client.records.clear()
            client.loop_iterator_constraint_cache.clear()

    with mock.patch.object(triton, "jit", lambda function: traced(jit(function))):
        case = load(group, name)
    with mock.patch.object(cases, "_rotate", traced(cases._rotate)):
        warm_up()
    forget_verdicts()
    memory = Memory()
    seconds = _once(case.launch)
    mib = memory.mib
    alarmed = any(client.records for client in clients)
    if alarmed != (case.bounds == "error"):
        raise Failure("false alarm" if alarmed else "missed the bug")
    if seconds <= SLOW_SECONDS:
        clock = Clock()
        for _ in clock:
            forget_verdicts()
            with clock:
                case.launch()
        seconds = clock.median
    return Figure(seconds, mib), Figure(median_time(case.launch), mib) if group == "ten" else None


def interpreter(group, name):
    """The launches under `TRITON_INTERPRET=1`, which computes the outputs and checks nothing."""
    assert triton.knobs.runtime.interpret
    case = load(group, name)
    warm_up()
    figure = _steady(case.launch)
    try:
        case.verify()
    except AssertionError as error:
        print(error, file=sys.stderr)
        raise Failure("wrong outputs") from None
    return figure


def eager(group, name):
    """PyTorch's own operator for the same result, into the same tensor where it takes one."""
    return _steady(load(group, name).eager)


def front_end(group, name):
    """Python source to unoptimised IR for an H100, with Triton's default options, for each of the case's kernels.

    Inside a timing are a new MLIR context and `make_ir`. Binding the arguments and hashing the source are left out.
    """
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    backend = make_backend(GPUTarget("cuda", 90, 32))

    def make_ir(source, options):
        context = ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        codegen = backend.get_codegen_implementation(options)
        source.make_ir(backend.target, options, codegen, backend.get_module_map(), context)

    def prepared(kernel, _grid, args, keywords):
        bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*args, **keywords)
        options, *specialization = kernel._pack_args(backend, keywords, *bound)
        return partial(make_ir, ASTSource(kernel, *specialization), options)

    compiles = [prepared(*launch) for launch in load(group, name).first_launches()]
    prepared(*cases.Case(warm_up, warm_up).first_launches()[0])()
    return _steady(lambda: [each() for each in compiles])
