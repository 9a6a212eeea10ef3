"""Random integer and boolean expressions of an exact shape, as source text."""

from typing import NamedTuple

SHAPES = [(), (), (), (4,), (4,), (4,), (2,), (8,), (2, 4), (2, 4), (4, 2)]
LARGE = [1 << 30, (1 << 31) - 1, (1 << 31) - 4, 1 << 29, 715_827_883, 1 << 16, 46_341, -(1 << 30), 1_000_000_007]
NARROW = ["int8", "uint8", "int16", "uint16", "uint32", "uint64"]
ORDERINGS = ["<", "<", "<", "<=", ">", ">="]
COMPARISONS = [*ORDERINGS, "==", "!="]


class Term(NamedTuple):
    text: str
    shape: tuple[int, ...] = ()
    dtype: str = "int32"
    """`constexpr` for what Triton folds with Python's rules, and `index*` or `data*` for a pointer."""

    def __str__(self):
        return self.text


def wider(*terms):
    return "int64" if any(term.dtype == "int64" for term in terms) else "int32"


def cast(term, dtype):
    return term if term.dtype == dtype else Term(f"tl.cast({term}, tl.{dtype})", term.shape, dtype)


def tensor(term):
    return cast(term, "int32") if term.dtype == "constexpr" else term


class Expressions:
    """`scope` holds the variables. `features` are the rarer constructs that this kernel may use."""

    def __init__(self, rng, axes, features):
        self.rng, self.axes, self.features, self.scope = rng, axes, features, []

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def variables(self, *dtypes, shape=None):
        return [term for term in self.scope if term.dtype in dtypes and shape in (None, term.shape)]

    def recent(self, terms):
        return terms[max(self.rng.randrange(len(terms)), self.rng.randrange(len(terms)))]

    def literal(self, low=-3, high=9):
        return Term(str(self.rng.randint(low, high)), (), "constexpr")

    def leaf(self, shape):
        known = self.variables("int32", "int64", "constexpr", shape=shape)
        if known and self.chance(0.7):
            return tensor(self.recent(known))
        if len(shape) == 2:
            rows, columns = self.leaf(shape[:1]), self.leaf(shape[1:])
            factor = self.rng.choice([1, shape[1], shape[1], shape[1] + 1])
            return Term(f"({rows}[:, None] * {factor} + {columns}[None, :])", shape, wider(rows, columns))
        if shape:
            start = self.rng.choice([0, 0, 0, 0, 2])
            return Term(f"tl.arange({start}, {start + shape[0]})", shape)
        return Term(f"tl.{self.pick({'program_id': 6, 'num_programs': 1})}({self.rng.randrange(self.axes)})")

    def operand(self, shape, depth):
        """Something that broadcasts to the shape."""
        if self.chance(0.3):
            return self.literal()
        if len(shape) == 2 and self.chance(0.4):
            axis = self.rng.randrange(2)
            line = self.integer((shape[axis],), depth)
            return line._replace(text=f"{line}[{('None, :', ':, None')[1 - axis]}]")
        return self.integer(self.rng.choice([shape, ()]), depth)

    def integer(self, shape, depth=2):
        if depth <= 0 or self.chance(0.15):
            return self.leaf(shape)
        rare = {self._division: 3, self._choice: 3, self._bits: 2, self._casts: 4, self._large: 5, self._moved: 2}
        forms = {self._affine: 8} | {
            form: weight for form, weight in rare.items() if form.__name__[1:] in self.features
        }
        return self.pick(forms)(self.integer(shape, depth - 1), shape, depth - 1)

    def _affine(self, a, shape, depth):
        b, k = self.operand(shape, depth), self.literal(-2, 5)
        forms = {f"({a} + {b})": 4, f"({a} - {b})": 1, f"({b} - {a})": 1, f"({a} * {b})": 1, f"(-{a} + {b})": 0.5}
        return Term(self.pick(forms | {f"({b} * {k} + {a})": 3, f"({a} * {k} + {b})": 2}), shape, wider(a, b))

    def _division(self, a, shape, depth):
        b = tensor(self.operand(shape, depth))
        safe = self.rng.choice([f"tl.maximum({b}, 1)", f"({b} | 1)", f"tl.where({b} == 0, 2, {b})", f"({b} + 3)"])
        constant = Term(str(self.rng.choice([2, 3, 4, 5, 7, -2, -3])))
        b = self.pick({constant: 5, b._replace(text=safe): 2, b: 4 if "zeros" in self.features else 0.3})
        return Term(self.pick({f"({a} // {b})": 4, f"({a} % {b})": 5, f"tl.cdiv({a}, {b})": 1}), shape, wider(a, b))

    def _choice(self, a, shape, depth):
        b = self.operand(shape, depth)
        forms = [f"tl.minimum({a}, {b})", f"tl.maximum({a}, {b})", f"tl.abs({a} - {b})"]
        forms += [f"tl.where({self.condition(self.rng.choice([shape, ()]), depth)}, {a}, {b})"] * 2
        forms.append(f"({a} + {b} * tl.cast({self.condition(shape, depth)}, tl.int32))")
        if not shape:
            kind = wider(a, b)
            forms += [f"min({a}, {b})", f"({cast(a, kind)} if {self.condition((), depth)} else {cast(b, kind)})"]
        return Term(self.rng.choice(forms), shape, wider(a, b))

    def _bits(self, a, shape, depth):
        b, k = self.operand(shape, depth), self.literal(0, 3)
        b = b if b.dtype == "constexpr" else cast(b, a.dtype)
        forms = [f"({a} & {b})", f"({a} | {b})", f"(({a} ^ {b}) & 15)", f"({a} << {k})", f"({a} >> {k})"]
        forms += [f"({a} & {self.rng.choice([1, 3, 7, -2, -4, 6])})", f"(({a} ^ {b}) % 5)", f"({a} >> ({b} & 3))"]
        return a._replace(text=self.rng.choice(forms))

    def _casts(self, a, shape, depth):
        dtype, narrow = self.rng.choice(["int32", "int64"]), self.rng.choice(NARROW)
        if self.chance(0.4):
            return cast(a, dtype)
        b = cast(self.operand(shape, depth), narrow)
        a, k = cast(a, narrow), self.rng.choice([2, 3, 30, 100, 127])
        forms = [a, f"({a} + {b})", f"({a} - {b})", f"({a} * {k})", f"({a} + {k})", f"({a} // {k})", f"({a} % {k})"]
        forms += [f"({a} >> tl.cast(1, tl.{narrow}))", f"tl.minimum({a}, {b})"]
        return cast(Term(str(self.rng.choice(forms)), shape, narrow), dtype)

    def _large(self, a, shape, depth):
        k = self.rng.choice(LARGE)
        forms = [f"({a} * {k})", f"({a} + {k})", f"({a} * {k} % 7)", f"({a} * {k} >> 28)", f"({a} + {k} - {k})"]
        if self.chance(0.3):
            late, early = f"tl.cast({a} * {k}, tl.int64)", f"(tl.cast({a}, tl.int64) * {k})"
            return Term(self.rng.choice([late, early, early, f"({early} // {k})"]), shape, "int64")
        return a._replace(text=self.rng.choice(forms))

    def _moved(self, a, shape, depth):
        sources = {
            (): [("tl.sum({}, 0)", (4,)), ("tl.max({}, 0)", (4,)), ("tl.min({})", (2, 4))],
            (2,): [("tl.max({}, 1)", (2, 4))],
            (4,): [("tl.sum({}, 0)", (2, 4)), ("tl.split({})[1]", (4, 2))],
            (8,): [("tl.reshape({}, (8,))", (2, 4)), ("tl.reshape({}, (8,))", (4, 2))],
            (2, 4): [("tl.trans({})", (4, 2)), ("tl.reshape({}, (2, 4))", (8,)), ("tl.reshape({}, (2, 4))", (4, 2))],
            (4, 2): [("tl.trans({})", (2, 4)), ("tl.reshape({}, (4, 2))", (8,)), ("tl.join({0}, {0} + 1)", (4,))],
        }
        form, source = self.rng.choice(sources[shape])
        moved = self.integer(source, depth)
        moved = Term(form.format(moved), shape, moved.dtype)
        return moved if self.chance(0.6) else Term(f"({moved} + {a})", shape, wider(a, moved))

    def condition(self, shape, depth=1):
        known = self.variables("int1", shape=shape)
        if known and self.chance(0.4):
            return self.recent(known)
        if depth > 0 and self.chance(0.3):
            a, b = self.condition(shape, depth - 1), self.condition(self.rng.choice([shape, ()]), depth - 1)
            return Term(
                self.pick({f"({a} & {b})": 4, f"({a} | {b})": 2, f"(~{a})": 1, f"({a} ^ {b})": 1}), shape, "int1"
            )
        a, b = self.integer(shape, depth), self.operand(shape, depth - 1)
        if "casts" in self.features and self.chance(0.15):
            narrow = self.rng.choice(NARROW)
            return Term(f"({cast(a, narrow)} {self.rng.choice(ORDERINGS)} {cast(b, narrow)})", shape, "int1")
        return Term(f"({a} {self.rng.choice(COMPARISONS)} {b})", shape, "int1")
