"""The one table, in Markdown."""

from dataclasses import dataclass, field

from measuring import Figure

_HEADINGS = ("work", "case", "ours", "against", "its time", "ratio", "target", "result", "our MiB", "its MiB")


@dataclass
class Row:
    work: str
    case: str
    ours: Figure = field(default_factory=Figure)
    against: str = ""
    other: Figure = field(default_factory=Figure)
    ratio: str = ""
    target: str = ""
    met: bool | None = None
    """None where there is no target, or nothing to hold against it."""


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{number(seconds * scale)} {unit}"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _time(figure):
    return figure.problem or ("" if figure.seconds is None else duration(figure.seconds))


def _cells(row, above):
    work = "" if above and above.work == row.work else row.work
    result = {True: "met", False: "**missed**", None: ""}[row.met]
    memory = ["" if figure.mib is None else f"{figure.mib:.0f}" for figure in (row.ours, row.other)]
    return work, row.case, _time(row.ours), row.against, _time(row.other), row.ratio, row.target, result, *memory


def markdown(rows):
    lines = [_HEADINGS, *(_cells(row, above) for row, above in zip(rows, [None, *rows]))]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
