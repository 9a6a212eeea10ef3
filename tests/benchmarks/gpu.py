"""A repeated, proved launch on a real GPU against the plain launch, which needs no peer installed.

The workloads are shrunk until the host is what a launch waits for, so that the GPU's time hides none of ours. A
sample is `LAUNCHES` launches and one synchronisation, with every check on. Samples with and without a session take
turns.
"""

import statistics
import time

import ours
import seven
import torch
from measuring import Failure, Figure, Memory

from tritonsan_nb import sanitize

LAUNCHES, SAMPLES = 500, 9
SMALL = {
    "vector_add": lambda: seven.vector_add(0.001, "cuda"),
    "softmax": lambda: seven.softmax(1 / 64, "cuda"),
    "matmul": lambda: seven.matmul(1, "cuda", 100, 100, 40),
    "attention": lambda: seven.attention(1 / 8, "cuda", length=50),
}


def name():
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def _per_launch(case):
    case.launch()
    case.spoil_outputs()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        case.launch()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / LAUNCHES


def repeated(workload):
    case = SMALL[workload]()
    case.launch()
    memory, plain, checked = Memory(), [], []
    for _ in range(SAMPLES):
        plain.append(_per_launch(case))
        with sanitize() as report:
            checked.append(_per_launch(case))
        ours.check_verdicts(case, report)
        if any(launch.ran != "gpu" for launch in report.launches):
            raise Failure("wrong: it did not run on the GPU")
    figures = Figure(statistics.median(checked), memory.mib), Figure(statistics.median(plain))
    ours.check_outputs(case)
    return figures
