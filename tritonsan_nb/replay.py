"""Runs parts of a launch again, on copies of its inputs, for the explorer."""

from __future__ import annotations

import operator
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from tritonsan_nb import limits
from tritonsan_nb.checking.agenda import Agenda
from tritonsan_nb.clients.profile_tables import LANES, LOOPS, SECTORS, profile_of
from tritonsan_nb.clients.profiler import Profiler
from tritonsan_nb.clients.recorder import Recorded, Recorder
from tritonsan_nb.errors import LimitError
from tritonsan_nb.executor.budget import Budget
from tritonsan_nb.executor.machine import Job
from tritonsan_nb.executor.memory import Memory, Store
from tritonsan_nb.executor.observer import Observer
from tritonsan_nb.executor.plan import plan_for
from tritonsan_nb.executor.run import Run
from tritonsan_nb.host.plain import plain_torch
from tritonsan_nb.ir.flow import outline
from tritonsan_nb.ir.nodes import ACCESSES, CONTROL, Op
from tritonsan_nb.launch import Launch, TensorView
from tritonsan_nb.results import RACE, Point, Profile, Variable

_CACHED_POINTS = 8
_LANES_PER_SECOND = 2**32
"""More than the executor manages, so that only what is hopeless is refused untried."""


class Replay:
    """`agenda` is None for a grid with no program. `found` has the tensors behind addresses from memory."""

    def __init__(
        self,
        launch: Launch,
        agenda: Agenda | None,
        stores: Sequence[Store],
        found: Sequence[tuple[TensorView, int]],
        batch: int | None,
    ) -> None:
        self._launch, self._agenda, self._stores, self._batch = launch, agenda, list(stores), batch
        self._views = [*launch.views, *(view for view, _ in found)]
        for view, address in found:
            if view.storage == len(self._stores):
                self._stores.append(Store(None, address, "no copy is kept of a tensor that is reached by its address"))
        self._cache: dict[object, Recorder] = {}

    def _memory(self) -> Memory:
        return Memory(self._views, [Store(store.source, store.address, store.doubt) for store in self._stores], True)

    def _run(
        self,
        ops: Collection[Op],
        memory: Memory,
        observer: Observer,
        seconds: float,
        point: tuple[int, Mapping[int, int]] | None = None,
    ) -> None:
        """`point` has a program and, by loop, the iteration to get to. Without it the whole grid runs."""
        agenda, launch = self._agenda, self._launch
        assert agenda is not None
        with plain_torch():
            plan = plan_for(launch.kernel, agenda.completed(ops))
        budget = Budget(int(seconds * _LANES_PER_SECOND), "try a smaller launch", seconds=seconds)
        job = Job(launch, plan, memory, agenda.guards, budget, observer, (), agenda.proof.trips)
        # A program that may read what another wrote is replayed with all the others, in the order of the run.
        shared = any(
            op.name != "tt.load" or op.attrs.get("volatile") or op in agenda.proof.open[RACE]
            for op in plan.needed.reads()
        )
        with plain_torch(), suppress(Recorded):
            if point is None or shared:
                Run(job, batch=self._batch if shared else None)()
            else:
                program, job.wanted_iterations = point
                Run(job, range(program, program + 1))(estimate=False)

    def _record(self, program: Sequence[int], loop: int | None, iterations: Sequence[int], values: bool) -> Recorder:
        launch = self._launch
        x, y, z = (*map(operator.index, program), 0, 0, 0)[:3]
        if len(program) > 3 or not all(0 <= own < size for own, size in zip((x, y, z), launch.grid)):
            raise IndexError(f"program {tuple(program)} is outside the grid {launch.grid}")
        path = () if loop is None else (*launch.kernel.loops[loop].parents, loop)
        iterations = tuple(map(operator.index, iterations))
        if len(iterations) != len(path) - (not values):
            raise IndexError(
                f"iterations needs {len(path) - (not values)} numbers, one for each loop from the outermost in, "
                f"not {iterations}"
            )
        key = ((x, y, z), loop, iterations)
        if key not in self._cache:
            assert self._agenda is not None
            ops = [
                op
                for op in outline(launch.kernel).ops
                if op.attrs.get("loop", -1) == loop and op.name != "loop.variables"
            ]
            if values:
                ops += [
                    op
                    for op in outline(launch.kernel).ops
                    if op.loops == path and (op.name in ACCESSES or op.name == "loop.variables")
                ]
            forms = self._agenda.proof.loops[loop].closed_forms() if values and loop is not None else {}
            memory, goals = self._memory(), dict(zip(path, (*iterations, 0)))
            recorder = Recorder(memory, launch.number((x, y, z)), path, iterations, forms)
            try:
                self._run(ops, memory, recorder, limits.POINT_SECONDS, (launch.number((x, y, z)), goals))
            except LimitError as error:
                recorder.notes[str(error)] = None
            if len(self._cache) >= _CACHED_POINTS:
                del self._cache[next(iter(self._cache))]
            self._cache[key] = recorder
        return self._cache[key]

    def trips(self, program: Sequence[int], loop: int, outer: Sequence[int]) -> int:
        """The trips of one program in one entry of a loop. 0 if it never got there, or if that cannot be known."""
        return self._record(program, loop, outer, values=False).trips

    def point(self, program: Sequence[int], loop: int | None, iterations: Sequence[int]) -> Point:
        """One program at the end of one iteration, or with no loop, its accesses outside every loop."""
        recorder = self._record(program, loop, iterations, values=True)
        variables = tuple(recorder.found)
        if loop is not None and recorder.steps is None:
            if not recorder.notes and not recorder.tiles:
                trips = self.trips(program, loop, iterations[:-1])
                raise IndexError(
                    f"program {tuple(program)} has no iteration {tuple(iterations)}: it makes {trips} trips there"
                )
            variables = self._closed_forms_only(loop)
        note = "; ".join(recorder.notes) or None
        return Point(
            recorder.steps or (), variables, tuple(recorder.tiles), note and f"Some values are missing: {note}."
        )

    def _closed_forms_only(self, loop: int) -> tuple[Variable, ...]:
        assert self._agenda is not None
        forms = self._agenda.proof.loops[loop].closed_forms()
        ends = (
            op for op in outline(self._launch.kernel).ops if op.name == "loop.variables" and op.attrs["loop"] == loop
        )
        return tuple(
            Variable(
                named.name,
                named.dtype,
                () if named.operand is None else op.operands[named.operand].type.shape,
                None,
                forms.get(named.name),
            )
            for op in list(ends)[:1]
            for named in op.attrs["variables"]
        )

    def profile(self, tensors: Sequence[str | None]) -> Profile:
        """Counts in stages, the cheapest first, for as long as the time lasts. `tensors` names each access's."""
        agenda = self._agenda
        if agenda is None:
            return Profile([], [], {"bytes_read": 0, "bytes_written": 0, "flops": 0, "intensity": None}, (), None)
        deadline, done, reached, why = time.monotonic() + limits.REPLAY_SECONDS, Profiler(False), 0, None
        for stage in (LOOPS, LANES, SECTORS):
            profiler = Profiler(sectors=stage == SECTORS)
            ops = [op for op in agenda.everything if stage > LOOPS or op.name in CONTROL]
            try:
                self._run(ops, self._memory(), profiler, max(deadline - time.monotonic(), 0))
            except LimitError:
                why = f"the launch is too large to count in {limits.REPLAY_SECONDS:g} s"
                break
            done, reached = profiler, stage
        return profile_of(self._launch, done, reached, why, agenda.proof.counts, tensors)
