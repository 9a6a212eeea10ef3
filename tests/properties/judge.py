"""Runs a case through `sanitize()`, and says where the report differs from the brute force."""

import hashlib
import importlib.util

import torch

import tritonsan_nb

from .brute_force import DIVISION, OUT_OF_BOUNDS, OVERFLOW, RACE, Spot, Truth
from .cases import LARGEST_REAL

KINDS = (OUT_OF_BOUNDS, OVERFLOW, RACE, DIVISION)
SAFE = ("proved", "checked")


def load_kernel(case, folder):
    path = folder / f"kernel_{hashlib.sha1(case.source.encode()).hexdigest()[:12]}.py"
    path.write_text(case.source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, case.kernel)


def _filled(storage, meta=False):
    dtype = getattr(torch, storage.dtype)
    if meta or storage.size > LARGEST_REAL:
        return torch.empty(storage.size, dtype=dtype, device="meta")
    return torch.tensor([storage.initial(index) for index in range(storage.size)], dtype=dtype)


def sanitized(case, kernel, meta=False, **options):
    """The report, and each storage as the launch left it."""
    memory = {storage: _filled(storage, meta) for storage in case.storages}
    views = {name: memory[v.storage].as_strided(v.shape, v.strides, v.start) for name, v in case.views.items()}
    with tritonsan_nb.sanitize(**options) as report:
        kernel[case.grid](**case.arguments | views)
    return report, memory


def _spot(line, witness, tensor=None):
    loops = tuple(step.value for step in witness.loops)
    return Spot(line, tuple(witness.program), loops, tuple(witness.lane), tensor, witness.offset)


def _occurs(finding, truth):
    spot = _spot(finding.line, finding.witness, finding.tensor)
    if finding.kind == RACE:
        return any(truth.races(spot, _spot(n.span.line, n.witness)) for n in finding.notes if n.witness)
    if finding.kind == DIVISION:
        return spot._replace(tensor=None, offset=None) in truth.faults[DIVISION]
    return spot in truth.faults[finding.kind]


def false_alarms(report, truths):
    """A witness has to occur whatever stands in for faulty lanes."""
    for finding in report.findings:
        if not all(_occurs(finding, truth) for truth in truths):
            yield f"false {finding.kind}: line {finding.line}, {finding.tensor}, {finding.witness}"


def _example(truth, kind, line):
    return next(spot for spot, sure in truth.faults[kind].items() if sure and spot.line == line)


def false_safety(report, truth):
    (launch,) = report.launches
    overflows = truth.sure_lines(OVERFLOW)
    for kind in KINDS:
        # An access that overflows need not be reported again as out of bounds.
        lines = truth.sure_lines(kind) - (overflows if kind == OUT_OF_BOUNDS else set())
        if lines and launch.checks[kind] in SAFE:
            yield f"{kind} is {launch.checks[kind]}: {_example(truth, kind, min(lines))}"
    for line in truth.sure_lines(OUT_OF_BOUNDS):
        if all(access.verdict in SAFE for access in launch.accesses if access.line == line):
            yield f"unsafe access is safe: {_example(truth, OUT_OF_BOUNDS, line)}"


def misses(report, truth):
    found = {kind: {finding.line for finding in report.findings if finding.kind == kind} for kind in KINDS}
    found[OUT_OF_BOUNDS] |= found[OVERFLOW]
    for kind in KINDS:
        missed = truth.sure_lines(kind) - found[kind]
        # Where many stores collide, one report may stand for the others.
        if missed and not (kind == RACE and found[RACE]):
            yield f"missed {kind}: {_example(truth, kind, min(missed))}"
    if truth.clean and not report.ok and not report.findings:
        yield f"undecided: {report.why_not_ok()}"


def _wrong_memory(case, memory, truth):
    """Outputs are known unless the order of programs matters. What lies outside every view is always known."""
    exact = truth.settled and not any(truth.faults[kind] for kind in (OVERFLOW, RACE, DIVISION))
    for number, storage in enumerate(case.storages):
        own = {v.start + offset for v in case.views.values() if v.storage is storage for offset in v.offsets}
        want = _filled(storage)
        for index in own if exact else ():
            if lane := truth.memory.get((storage, index)):
                want[index] = lane.value
        close = torch.isclose(memory[storage], want, atol=1e-4) if want.is_floating_point() else memory[storage] == want
        for index in [at for at in (~close).nonzero().ravel().tolist() if exact or at not in own][:1]:
            yield f"wrong output: storage {number}[{index}] is {memory[storage][index]}, not {want[index]}"


def _changed(memory):
    if any(not tensor.is_meta and not tensor.equal(_filled(storage)) for storage, tensor in memory.items()):
        yield "changed a tensor"


def _places(report):
    return sorted({(finding.kind, finding.line) for finding in report.findings})


def disagreements(case, folder, modes=("run", "check-only", "meta")):
    """Sentences, each of which starts with the mode."""
    kernel, truths = load_kernel(case, folder), (Truth(case), Truth(case, stand_in=3))
    real = all(storage.size <= LARGEST_REAL for storage in case.storages)
    found, places = [], None
    for mode in modes:
        report, memory = sanitized(case, kernel, meta=mode == "meta", check_only=mode == "check-only")
        own = [*false_alarms(report, truths), *false_safety(report, truths[0])]
        if real and mode != "meta":
            own += misses(report, truths[0])
        if real and mode == "run":
            own += _wrong_memory(case, memory, truths[0])
            places = _places(report)
        else:
            own += _changed(memory)
        if mode == "check-only" and places not in (None, _places(report)):
            own.append(f"other findings: {_places(report)}, where a run gives {places}")
        found += [f"{mode}: {sentence}" for sentence in own]
    return found
