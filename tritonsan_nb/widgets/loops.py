"""The Loops tab: the loop tree, the sliders, and the tiles and variables where they point."""

from __future__ import annotations

from collections.abc import Sequence

from tritonsan_nb.render import markup, wording
from tritonsan_nb.render.loops import in_tree_order, loop_header, loop_tree
from tritonsan_nb.render.point import tiles_html, variables_html
from tritonsan_nb.report import LaunchReport
from tritonsan_nb.results import LoopResult, Point, Witness
from tritonsan_nb.widgets.kit import Kit, Widget, fill, showing_failure

OUTSIDE = -1
"""The loop picker's value for the accesses outside every loop."""


def _loop_label(loop: LoopResult) -> str:
    called = f", called from line {loop.calls[-1].line}" if loop.calls else ""
    indent = "\N{EM SPACE}" * len(loop.parents)
    return f"{indent}{loop_header(loop)}  ({markup.short_file(loop.file)}, line {loop.line}{called})"


def _position(witness: Witness) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    return tuple(witness.program), tuple((step.loop, step.iteration) for step in witness.loops)


class LoopsTab:
    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._tree = kit.html("tsn-tree")
        self._loop = kit.dropdown("Loop", self._choose_loop)
        self._formulas = kit.checkbox("z3 form", self._draw_tree)
        self._programs = [kit.slider(self._move) for _ in range(3)]
        self._iterations: list[Widget] = []
        self._picker, self._sliders = kit.row(), kit.row()
        self._status, self._tiles, self._variables = map(kit.html, ("tsn-status", "tsn-tiles", "tsn-variables"))
        self.box = kit.column([self._tree, self._picker, self._sliders, self._status, self._tiles, self._variables])

    def show(self, launch: LaunchReport, witness: Witness | None) -> None:
        """Starts at the witness, or else at the first program's first iteration of the first innermost loop."""
        self._launch, self._result = launch, launch.result
        loops = in_tree_order(self._result)
        labels = [(_loop_label(loop), loop.index) for loop in loops]
        self._loop.options = [*labels, ("outside every loop", OUTSIDE)]
        self._picker.children = [self._loop, self._formulas] if loops else []
        if witness:
            self._loop.value = witness.loops[-1].loop if witness.loops else OUTSIDE
        else:
            outer = {parent for loop in loops for parent in loop.parents}
            self._loop.value = next((loop.index for loop in loops if loop.index not in outer), OUTSIDE)
        for axis, slider in enumerate(self._programs):
            _set(slider, launch.grid[axis], witness.program[axis] if witness else 0)
            slider.description = f"program_id({axis})"
        self._wanted = {step.loop: step.iteration for step in witness.loops} if witness else {}
        self._shown: dict[int, int] = {}
        self._choose_loop()

    @property
    def _nest(self) -> list[LoopResult]:
        """The chosen loop and those around it, outermost first."""
        if self._loop.value == OUTSIDE:
            return []
        loop = self._result.loops[self._loop.value]
        return [*(self._result.loops[parent] for parent in loop.parents), loop]

    def _draw_tree(self) -> None:
        with showing_failure(self._tree, "list the loops"):
            fill(self._tree, loop_tree(self._result, self._loop.value, self._formulas.value))

    def _choose_loop(self) -> None:
        nest = self._nest
        self._iterations += [self._kit.slider(self._move) for _ in nest[len(self._iterations) :]]
        for slider, loop in zip(self._iterations, nest):
            slider.description = f"{loop.variable or 'while'} iteration"
        self._sliders.children = [
            *self._programs[: wording.grid_rank(self._result.grid)],
            *self._iterations[: len(nest)],
        ]
        self._draw_tree()
        self._draw_point()

    def _move(self) -> None:
        # A slider that a short loop pushed back returns to where the user left it, once the loop is long again.
        for slider, loop in zip(self._iterations, self._nest):
            if slider.value != self._shown.get(loop.index):
                self._wanted[loop.index] = slider.value
        self._draw_point()

    def _draw_point(self) -> None:
        tiles = variables = ""
        with showing_failure(self._status, "replay this program"):
            status, point = self._replay()
            if point:
                status, lanes = self._describe(point)
                tiles, variables = tiles_html(self._result, point, lanes), variables_html(point)
            fill(self._status, status)
        fill(self._tiles, tiles)
        fill(self._variables, variables)

    @property
    def _program(self) -> tuple[int, ...]:
        return tuple(slider.value for slider in self._programs)

    def _replay(self) -> tuple[str, Point | None]:
        """Fits each loop's slider to the values around it. Gives the point, or why there is none."""
        if 0 in self._result.grid:
            return markup.remark("The grid has no program."), None
        replay, nest = self._launch.replay, self._nest
        iterations: list[int] = []
        empty = None
        for slider, loop in zip(self._iterations, nest):
            trips = 0 if empty else replay.trips(self._program, loop.index, tuple(iterations))
            _set(slider, trips, self._wanted.get(loop.index, 0))
            self._shown[loop.index] = slider.value
            if trips:
                iterations.append(slider.value)
            empty = empty or (None if trips else loop)
        depth = len(iterations)
        point = replay.point(self._program, nest[depth - 1].index if depth else None, tuple(iterations))
        if empty:
            here = " · ".join(
                [wording.program_text(self._program, self._result.grid), *map(wording.step_text, point.steps)]
            )
            return markup.remark(f"{here}: no iteration to show of the loop at {empty.span}. {point.note or ''}"), None
        return "", point

    def _describe(self, point: Point) -> tuple[str, dict[int, Sequence[int]]]:
        """Where the sliders stand with the findings whose witness that is, and by access the lane to ring."""
        here = (self._program, tuple((step.loop, step.iteration) for step in point.steps))
        words = [wording.program_text(self._program, self._result.grid), *map(wording.step_text, point.steps)]
        html = f'<div class="tsn-heading"><b>{markup.prose(" · ".join(words))}</b></div>'
        lanes: dict[int, Sequence[int]] = {}
        for finding in self._result.findings:
            tone = finding.severity
            if _position(finding.witness) == here:
                html += _banner(tone, wording.MARKS[tone], f"{finding.message}: {finding.label}", finding.witness)
                if finding.access is not None:
                    lanes[finding.access] = finding.witness.lane
            for note in finding.notes:
                if note.witness and _position(note.witness) == here:
                    html += _banner(tone, f"{finding.kind}:", note.message, note.witness)
                    accesses = (access.index for access in self._result.accesses if access.span == note.span)
                    lanes = dict.fromkeys(accesses, note.witness.lane) | lanes
        return html, lanes


def _banner(tone: str, lead: str, text: str, witness: Witness) -> str:
    lane = f" (lane {list(witness.lane)})" if witness.lane else ""
    return f'<div class="tsn-line tsn-aside tsn-{tone}"><b>{lead}</b> {markup.prose(text + lane)}</div>'


def _set(slider: Widget, length: int, value: int) -> None:
    slider.max = max(length - 1, 0)
    slider.value = min(value, slider.max)
    slider.disabled = length < 2
