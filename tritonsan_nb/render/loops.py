"""A launch's loops as a tree, through the device functions that hold them."""

from __future__ import annotations

from tritonsan_nb.render import markup
from tritonsan_nb.render.highlight import highlight
from tritonsan_nb.render.wording import counted
from tritonsan_nb.results import LaunchResult, LoopResult

MOST_LOOPS = 40


def in_tree_order(launch: LaunchResult) -> list[LoopResult]:
    return sorted(launch.loops, key=lambda loop: (*loop.parents, loop.index))


def loop_header(loop: LoopResult) -> str:
    return loop.span.source.line(loop.line).strip()


def _trips(loop: LoopResult, launch: LaunchResult) -> str:
    each = "varies" if loop.trips is None else f"{loop.trips:,}"
    if (count := launch.counts.get(loop.index)) is None:
        return each
    entries = f"{count.entries:,} {'entry' if count.entries == 1 else 'entries'}"
    return f"{each}<br>{markup.dim(f'{count.trips:,} in {entries}')}"


def _row(loop: LoopResult, launch: LaunchResult, selected: bool, formulas: bool) -> str:
    origin = markup.span_place(loop.span)
    if loop.calls:
        origin += markup.dim(f" · in `{loop.span.function}`, called from ") + markup.span_place(loop.calls[-1])
    depth = len(loop.parents)
    source = (
        f'<div style="margin-left:{18 * max(depth - 1, 0)}px" class="tsn-branch">'
        f"{'<span class=tsn-dim>└&nbsp;</span>' if depth else ''}"
        f"<div><code>{highlight(loop_header(loop))}</code><br>{origin}</div></div>"
    )
    constraint = markup.code(loop.constraint)
    if formulas:
        constraint += f'<div class="tsn-dim tsn-formula">{markup.code(loop.formula())}</div>'
    cells = [source, constraint, _trips(loop, launch), f'<span class="tsn-place">{markup.code(str(loop.site))}</span>']
    return markup.table_row(cells, numeric={2}, css="tsn-selected" if selected else "")


def loop_tree(launch: LaunchResult, selected: int | None = None, formulas: bool = False) -> str:
    """A row for each loop. `formulas` adds each constraint as z3 prints it."""
    if not launch.loops:
        return markup.remark("This launch has no loop.")
    loops = in_tree_order(launch)
    shown = [loop for number, loop in enumerate(loops) if number < MOST_LOOPS or loop.index == selected]
    rows = [_row(loop, launch, loop.index == selected, formulas) for loop in shown]
    rest = markup.remark(f"and {counted(len(loops) - len(shown), 'more loop')}") if len(shown) < len(loops) else ""
    return markup.table(["loop", "constraint", "trips", "site"], rows, numeric={2}) + rest
