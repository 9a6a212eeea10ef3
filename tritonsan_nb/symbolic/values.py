"""Puts terms, numbers or arrays in the place of a term's variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from tritonsan_nb.symbolic import terms
from tritonsan_nb.symbolic.terms import Atom, Term

REBUILD: dict[str, Callable[..., Term]] = {
    "mul": lambda a, b: a * b,
    "div": lambda a, b: terms.floor_div(a, b.const),
    "mod": lambda a, b: terms.floor_mod(a, b.const),
    "tdiv": terms.truncating_div,
    "trem": terms.truncating_rem,
    "min": terms.minimum,
    "max": terms.maximum,
    "select": terms.select,
    "le": terms.nonpositive,
    "eq": terms.is_zero,
    "and": terms.all_of,
    **{kind: partial(terms.bitwise, kind) for kind in ("bitand", "bitor", "bitxor")},
}


class Substitution:
    """Replaces variables, and the unknowns that `functions` defines, all at once."""

    def __init__(
        self, replacements: Mapping[Atom, Term], functions: Mapping[object, Callable[..., Term]] | None = None
    ) -> None:
        self._done = dict(replacements)
        self._replaced = frozenset(replacements)
        self._functions = functions or {}

    def __call__(self, term: Term) -> Term:
        changed = [atom for atom in term.parts if self._touches(atom)]
        if not changed:
            return term
        result = Term(term.const, {atom: factor for atom, factor in term.parts.items() if atom not in changed})
        for atom in changed:
            result = result.plus(self._atom(atom), term.parts[atom])
        return result

    def _touches(self, atom: Atom) -> bool:
        if not self._replaced.isdisjoint(atom.variables):
            return True
        return bool(self._functions) and any(leaf.name in self._functions for leaf in atom.variables)

    def _atom(self, atom: Atom) -> Term:
        if atom not in self._done:
            args = [self(arg) for arg in atom.args]
            if atom.kind != "unknown":
                self._done[atom] = REBUILD[atom.kind](*args)
            elif atom.name in self._functions:
                self._done[atom] = self._functions[atom.name](*args)
            else:
                self._done[atom] = terms.unknown(atom.name, atom.lo, atom.hi, args)
        return self._done[atom]


def _truncating_div(a: Any, b: Any) -> Any:
    return (abs(a) // (abs(b) + (b == 0))) * (1 - 2 * ((a < 0) != (b < 0))) * (b != 0)


# Written with arithmetic alone, so that each works on ints and on arrays.
_COMPUTE: dict[str, Callable[..., Any]] = {
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a // b,
    "mod": lambda a, b: a % b,
    "tdiv": _truncating_div,
    "trem": lambda a, b: (a - b * _truncating_div(a, b)) * (b != 0),
    "min": lambda a, b: b + (a - b) * (a < b),
    "max": lambda a, b: b + (a - b) * (a > b),
    "select": lambda condition, a, b: b + (a - b) * condition,
    "le": lambda a: (a <= 0) * 1,
    "eq": lambda a: (a == 0) * 1,
    "and": lambda *truths: reduce(lambda a, b: a * b, truths),
    "bitand": lambda a, b: a & b,
    "bitor": lambda a, b: a | b,
    "bitxor": lambda a, b: a ^ b,
}
_INT64_SAFE = 1 << 61


class Valuation:
    """The values of terms at a point. A variable that is not given is as near to zero as it can be."""

    def __init__(self, point: Mapping[Atom, Any]) -> None:
        self._values = dict(point)
        self.divides_by_zero = False

    def __call__(self, term: Term) -> Any:
        total = term.const
        for atom, factor in term.parts.items():
            total = total + factor * self._atom(atom)
        return total

    def _atom(self, atom: Atom) -> Any:
        value = self._values.get(atom)
        if value is None:
            if atom.kind in ("variable", "unknown"):
                return min(max(0, atom.lo), atom.hi)
            args = [self(arg) for arg in atom.args]
            if atom.kind in ("tdiv", "trem") and isinstance(args[1], int) and args[1] == 0:
                self.divides_by_zero = True
            value = self._values[atom] = _COMPUTE[atom.kind](*args)
        return value


def array_type(*roots: Term) -> Any:
    """The dtype in which these terms can be valued without wrapping."""
    parts = [*roots, *(argument for atom in terms.atoms_in(*roots) for argument in atom.args)]
    sizes = (abs(term.const) + sum(abs(f) * max(-atom.lo, atom.hi) for atom, f in term.parts.items()) for term in parts)
    return object if max(sizes) >= _INT64_SAFE else np.int64
