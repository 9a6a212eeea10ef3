"""Python source as HTML, in colours that follow the notebook's theme."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from html import escape

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

_LEXER = PythonLexer(stripnl=False)
_CLASSES = (
    (Comment, "comment"),
    (String, "string"),
    (Number, "literal"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Function, "name"),
    (Name.Decorator, "name"),
    (Name.Builtin, "name"),
)


def highlight_lines(lines: Sequence[str]) -> list[str]:
    """One piece of HTML for each line. They are read together, since a string can span several."""
    out = [""]
    for _, token, text in _LEXER.get_tokens_unprocessed("\n".join(lines) + "\n"):
        css = next((name for kind, name in _CLASSES if token in kind), None)
        for index, piece in enumerate(escape(text).split("\n")):
            if index:
                out.append("")
            out[-1] += f'<span class="tsn-{css}">{piece}</span>' if css and piece else piece
    return out[: len(lines)]


@lru_cache(maxsize=512)
def highlight(line: str) -> str:
    return highlight_lines([line])[0]
