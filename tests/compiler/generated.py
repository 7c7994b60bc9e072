"""Small random programs, as source text, and the plain-Python values on which the model runs them.

`w(x)` marks each int64 result, `wu(x)` each uint64, and `ws` is a `sum` of int64. kvgraph's copy of a program
has no marks. In the model's they notice a result past int64, for which compiled code may raise, and wrap a
uint64 around as compiled code does.
"""

import ctypes
import math
import operator
import random
import re
from typing import NamedTuple

#: All but the first are names of NumPy's own attributes.
FIELDS = ["hops", "size", "shape", "max"]
LENGTH = 3
#: The kinds of expression. Python gives a MIXED one as an integer or as a float, by the data.
INT, UINT, FLOAT, BOOL, MIXED = "int", "uint", "float", "bool", "mixed"
VARIABLES = {INT: "i", UINT: "u", FLOAT: "f", MIXED: "x"}
SMALL = [0, 1, 2, 3, 5, 7, 100, -1, -2, -7]
LARGE = ["P31", "P40", "P53", "P60", "-P60", "MAX", "N63", "N64", "N70"]
#: Sums and products of these lie on either side of the ends of int64.
EDGY = ["MAX", "MIN", "MAX - 3", "MIN + 3", "P62", "-P62", "ROOT", "-ROOT", "P31"]
FLOATS = [0.0, 0.5, -0.5, 0.1, 2.0, 2.5, -3.5, 2.675, 7.0, 1e-3]
ODD_FLOATS = ["math.inf", "-math.inf", "math.nan", "1e300", "2.0**53", "2.0**60", "2.0**63", "-0.0"]


def kind_of(dtype):
    return {"uint64": UINT, "bool": BOOL}.get(dtype, FLOAT if "float" in dtype else INT)


class Schema(NamedTuple):
    """The type of values and messages: a number, a vector, or a record with both."""

    scalars: list
    vector: str | None

    @property
    def is_record(self):
        return len(self.scalars) > 1

    @property
    def dtype(self):
        if self.is_record:
            vectors = [(name, self.vector, LENGTH) for name in ("cur", "old")]
            return [*zip(FIELDS, self.scalars, strict=True), *vectors]
        return (self.vector, LENGTH) if self.vector else self.scalars[0]

    def vectors(self, item):
        return [f"{item}.cur", f"{item}.old"] if self.is_record else [item] * bool(self.vector)

    def numbers(self, item):
        """Each number in an item, as an expression and its dtype."""
        fields = [f"{item}.{name}" for name in FIELDS] if self.is_record else [item]
        items = [(f"{each}[{i}]", self.vector) for each in self.vectors(item) for i in (0, -1)]
        return [*zip(fields, self.scalars, strict=False), *items]


#: Few, since each costs seconds of compiling before its first program.
SCHEMAS = [
    Schema(["uint64", "float32", "int8", "int64"], "int32"),
    Schema(["float64"], None),
    Schema(["uint64"], None),
    Schema([], "float32"),
    Schema(["int64"], None),
    Schema(["bool", "uint32", "float64", "uint8"], "float64"),
    Schema(["float32"], None),
    Schema([], "uint64"),
    Schema(["int32"], None),
    Schema([], "int64"),
]


class Writer:
    """Writes programs for one schema. They all compile, and most raise nothing."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.schema = SCHEMAS[seed % len(SCHEMAS)]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def program(self, name):
        self.items, self.in_vertex = ["v.value"], True
        lines = ["i, u, f = v.index + 1, 0, v.index * 0.3", f"x = {self.pick('0', 'math.inf', '0.5', '1')}"]
        self.items = ["v.value", "m"]
        lines += ["for m in messages:", *indented([*self.statements(1), "late = v.index"])]
        self.items = ["v.value"]
        lines += [*self.statements(1), *["if v.superstep: i = late"] * self.chance(0.1)]
        lines += [f"v.aggregate('{name}', {self.number(kind, 1)})" for name, kind in self.probes()]
        lines += [f"v.send_to_neighbors({self.item(0) if self.chance(0.2) else 'v.value'})"]
        return "\n".join([f"def {name}(v, messages):", *indented(lines)])

    def probes(self):
        return [self.pick(("whole", INT), ("whole", BOOL), ("real", FLOAT), ("real", MIXED), ("real", UINT))]

    def combiner(self):
        self.items, self.in_vertex = ["a", "b"], False
        lines = ["i, u, f, x = 1, 0, 0.3, 0.5"]
        for place, dtype in self.random.sample(self.schema.numbers("b"), 1):
            lines.append(f"{place} = {self.fitting(dtype, 0)}")
        return "\n".join(["def combine(a, b):", *indented([*lines, f"return {self.item(0)}"])])

    def statements(self, count):
        return [line for _ in range(count) for line in self.statement()]

    def statement(self):
        form = self.pick("local", "local", "store", "store", "whole", "if", "vector", "vector", "swap")
        if self.chance(0.2):
            return self.comprehension()
        if self.chance(0.1):
            return self.near_overflow()
        if form == "if":
            return [f"if {self.number(BOOL, 1)}:", *indented(self.statement())]
        if form == "whole":
            return [f"v.value = {self.item()}"]
        if form == "swap":
            return [self.pick("x, f = f, float(x)", "i, x = i // 2, i", "x = i if i % 2 else f")]
        if form == "vector" and self.schema.vector:
            target = self.pick(*self.schema.vectors("v.value"))
            return self.pick(
                [f"{target} = {self.vector()}"],
                [f"{target} {self.pick('+=', '+=', '-=', '*=')} {self.vector_operand()}"],
                [f"{target}[1:] = {self.vector()}[:-1]"],
                [f"{target}[::-1] = {self.vector()}"],
                [f"view = {target}[::-1]", f"view[0] = {self.fitting(self.schema.vector, 1)}"],
            )
        if form == "local":
            kind = self.pick(*VARIABLES)
            name, probe = VARIABLES[kind], "whole" if kind == INT else "real"
            return [f"{name} = {self.number(kind, 2)}", f"v.aggregate('{probe}', {name})"]
        place, dtype = self.pick(*self.schema.numbers("v.value"))
        return [f"{place} = {self.fitting(dtype, 2)}"]

    def comprehension(self):
        """Its variable has the name of one of the function's, which must be as it was afterwards."""
        name = self.pick("i", "i", "f", "m", "late")
        sources = {"i": ["v.neighbors", "range(i % 4)"], "f": ["v.weights"], "m": ["messages"]}
        source = self.pick(*sources.get(name, ["v.neighbors"]))
        outer_items = self.items
        if name == "m":
            self.items = ["v.value", "m"]
        kind = self.pick(INT, FLOAT)
        loop = f"for {name} in {source}"
        if self.chance(0.3):
            # Never plainly false, or nothing would show the type of the items.
            loop += f" if v.index == 1 or {self.number(BOOL, 1)}"
        item = self.number(kind, 1)
        if name == "i" and self.chance(0.3):
            item = f"({item} + len([i for i in range(i % 3)]) + i)"
            item = f"w{item}" if kind == INT else item
        self.items = outer_items
        total = "ws" if kind == INT else "sum"
        result = self.pick(
            f"{total}([{item} {loop}])",
            f"{total}([{item} {loop}])",
            f"max([{item} {loop}], default=0)",
            f"{total}({item} {loop})",
            f"{self.pick('any', 'all')}({item} > 1 {loop})",
        )
        probe = "whole" if kind == INT else "real"
        return [f"v.aggregate('{probe}', {result})", "v.aggregate('whole', i)", "v.aggregate('real', f)"]

    def near_overflow(self):
        """A result that fits or not by a small margin, and then shrinks, so that wrapping would go unseen."""
        first = f"w({self.pick(*EDGY)} {self.pick('+', '-')} v.index)"
        second = self.pick(self.pick(*EDGY), self.leaf(INT), "(-1)", "2")
        lines = self.pick(
            [f"big = w({first} {self.pick('+', '-', '*', '//')} ({second}))"],
            [f"big = {first}", f"big {self.pick('+=', '-=', '*=')} {second}", "w(big)"],
            [f"big = w({self.pick('-', 'abs')}({first}))"],
            [f"big = w({self.leaf(INT)} {self.pick('<< N61', '<< N63', '** 3', '** N40')})"],
            [f"big = ws(({first}, {second}))"],
        )
        return [*lines, f"v.aggregate('real', big {self.pick('/ 2', '% 1000', '> 0')})"]

    def item(self, depth=1):
        if self.schema.is_record:
            parts = [self.fitting(dtype, depth * self.chance(0.3)) for dtype in self.schema.scalars]
            return f"({', '.join([*parts, self.vector(), self.vector()])})"
        return self.vector() if self.schema.vector else self.fitting(self.schema.scalars[0], depth)

    def vector(self):
        some = self.pick(*(each for item in self.items for each in self.schema.vectors(item)))
        if self.chance(0.3):
            return f"({some} {self.pick('+', '+', '*', '-')} {self.vector_operand()})"
        return self.pick(some, f"{some}[::-1]")

    def vector_operand(self):
        if self.schema.vector == "int64" and self.chance(0.3):
            return self.pick("P31", "ROOT", "P62", "MAX")
        return (
            self.vector()
            if self.chance(0.6)
            else self.pick("2", "1", "0.1" if "f" in self.schema.vector else "3")
        )

    def fitting(self, dtype, depth):
        """A number that fits a dtype, most of the time."""
        kind = kind_of(dtype)
        if self.chance(0.03):
            return self.number(self.pick(INT, FLOAT, MIXED, UINT), depth)
        if kind == INT and dtype != "int64":
            return f"({self.number(self.pick(INT, INT, UINT), depth)} % 101)"
        return self.number(self.pick(FLOAT, MIXED, INT) if kind == FLOAT else kind, depth)

    def number(self, kind, depth):
        if depth == 0 or self.chance(0.1):
            return self.leaf(kind)
        text = self.pick(*FORMS[kind])
        kinds = {"I": [INT] * 5 + [BOOL], "J": [INT], "U": [UINT], "F": [FLOAT], "B": [BOOL], "X": [MIXED]}
        kinds |= {"N": [INT, UINT, FLOAT, MIXED, BOOL], "W": [INT, UINT]}

        def fill(match):
            if match[1] in CHOICES:
                return self.pick(*CHOICES[match[1]])
            return self.number(self.pick(*kinds[match[1]]), depth - 1)

        return {INT: "w({})", UINT: "wu({})"}.get(kind, "({})").format(re.sub(r"\{(\w+)\}", fill, text))

    def leaf(self, kind):
        read = [each for item in self.items for each in self.schema.numbers(item) if kind_of(each[1]) == kind]
        if read and self.chance(0.5):
            return self.pick(*read)[0]
        if kind in VARIABLES and (kind == MIXED or self.chance(0.4)):
            return "as_unsigned(u)" if kind == UINT else VARIABLES[kind]
        if kind == INT and self.in_vertex and self.chance(0.4):
            return self.pick(
                "v.out_degree", "v.index", "v.superstep", "v.id", "len(messages)", "sum(v.neighbors)"
            )
        if kind == FLOAT and self.in_vertex and self.chance(0.2):
            return self.pick("sum(v.weights)", "max(v.weights, default=0.5)")
        is_odd = self.chance(0.2)
        choices = {
            INT: LARGE if is_odd else SMALL,
            UINT: ["P63", "UMAX", "P63 + 1025"]
            if is_odd
            else [f"as_unsigned({n})" for n in (1, 6, 2**60 + 1)],
            FLOAT: ODD_FLOATS if is_odd else FLOATS,
            BOOL: ["i > 1", "i == 2", "f < 0.5"],
        }
        return f"({self.pick(*choices[kind])})"


CHOICES = {
    "op": ["+", "-", "*"],
    "div": ["//", "%"],
    "bit": ["&", "|", "^"],
    "cmp": ["<", "<=", "==", "!=", ">", ">="],
    "pick": ["min", "max"],
    "whole": ["int", "round", "math.floor", "math.ceil", "math.trunc"],
    "count": ["1", "3", "N40", "N63", "N64", "N70", "(i % 5)", "w(i * 30)", "w(i - 2)"],
    "power": ["2", "3", "0", "(i % 4)", "(2 - i % 4)"],
    "digits": ["0", "1", "2", "-1", "5"],
    "nonzero": ["3", "-3", "7", "-1", "P53", "(i | 1)"],
}
#: In braces, J is an integer, I that or a bool, U a uint64, W a J or U, F a float, B a bool, X mixed, N any.
FORMS = {
    INT: [
        *("{I} {op} {I}", "{I} {op} {I}", "{I} {div} {nonzero}", "{I} {div} {I}", "{J} {bit} {I}"),
        *("{I} << {count}", "{I} >> {count}", "{I} ** {power}", "-{I}", "~{J}", "abs({J})", "{whole}({F})"),
        *("{whole}({J})", "{whole}({X})", "{pick}({J}, {I})", "{J} if {B} else {I}", "round({J}, {digits})"),
        *("divmod({J}, {nonzero})[1]", "int({B})", "{B} + {B}"),
    ],
    UINT: [
        *("{U} {op} {W}", "{I} + {U}", "{U} {div} {W}", "{I} {div} {U}", "{U} {bit} {W}", "{I} & {U}"),
        *("{U} & ~{W}", "{U} & -{U}", "{U} << {count}", "{U} >> {count}", "{U} ** {power}", "{whole}({U})"),
        *("{pick}({U}, {W})", "abs({U})", "{U} + 1"),
    ],
    FLOAT: [
        *("{F} {op} {N}", "{N} {op} {F}", "{N} / {nonzero}", "{W} / {W}", "{N} / {F}", "{F} {div} {nonzero}"),
        *(
            "{N} {div} {F}",
            "{F} ** {power}",
            "abs({F}) ** 0.5",
            "float({F}) ** {F}",
            "-{F}",
            "abs({F})",
            "float({N})",
        ),
        *(
            "round({F}, {digits})",
            "{pick}({F}, {F})",
            "math.sqrt({N})",
            "math.log(1 + abs({F}))",
            "{J} ** -1",
        ),
    ],
    MIXED: [
        *(
            "{pick}({X}, {J})",
            "{pick}({F}, {U})",
            "{pick}({J}, {F})",
            "{J} if {B} else {F}",
            "w({X} {op} {J})",
            "w({X} {op} {X})",
        ),
        *("w({X} {div} {nonzero})", "abs({X})", "2 ** -(i % 3)", "[{J}, {F}][i % 2]", "either({J}, {F})"),
    ],
    BOOL: [
        *("{N} {cmp} {N}", "{W} {cmp} {F}", "{J} {cmp} {U}", "not {N}", "{B} {bit} {B}", "{B} and {B}"),
        *("bool({N})", "{W} {cmp} {X} {cmp} {F}"),
    ],
}
#: For compiled code, a uint64 is what comes of one. A constant of 2**63 or more is one.
#: Large constants have names, or Python would fold them into constants that are too large to compile.
HELPERS = """
P31, P40, P53, P60, P63 = 2**31, 2**40 + 5, 2**53 + 1, 2**60 + 1, 2**63
MIN, P62, ROOT, N61 = -(2**63), 2**62, 3_037_000_499, 61
MAX, UMAX, N40, N63, N64, N70 = 2**63 - 1, 2**64 - 1, 40, 63, 64, 70

def as_unsigned(n):
    return n & (2**64 - 1)

def either(a, b):
    return a if a > 2 else b
"""


def indented(lines):
    return [f"    {line}" for line in lines]


def unmarked(source):
    return re.sub(r"\bwu?\(", "(", source).replace("ws(", "sum(")


def stored(dtype, number):
    """A number as a place of this dtype holds it. It raises where that would change an integer."""
    if dtype == "float64":
        return float(number)
    if dtype == "float32":
        return ctypes.c_float(float(number)).value
    bits = 1 if dtype == "bool" else int(dtype.lstrip("uint"))
    least = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
    if number != int(number) or not least <= number < least + 2**bits:
        raise ValueError(f"{number} does not fit in {dtype}")
    return bool(number) if dtype == "bool" else int(number)


def fits_int64(number):
    return -(2**63) <= number < 2**63


class Marks:
    """What the marks in a program do in the model, which stands for compiled code if it `wraps`."""

    def __init__(self, wraps):
        self.wraps = wraps
        self.has_overflowed = False

    def scope(self):
        return {"math": math, "w": self.signed, "wu": self.unsigned, "ws": self.total, "divmod": self.divmod}

    def signed(self, number):
        if isinstance(number, int) and not fits_int64(number):
            self.has_overflowed = True
        return number

    def unsigned(self, number):
        if self.wraps and isinstance(number, int) and number > 0:
            return number % 2**64
        return number

    def total(self, items):
        result = 0
        for item in items:
            result = self.signed(result + item)
        return result

    def divmod(self, a, b):
        return self.signed(a // b), a % b


class Vector:
    """Some cells of a list. A slice shares them, and an assignment reads all before it writes any."""

    def __init__(self, dtype, cells, places=None):
        self.dtype, self.cells, self.places = dtype, cells, range(len(cells)) if places is None else places

    def __iter__(self):
        return (self.cells[place] for place in self.places)

    def __getitem__(self, index):
        found = self.places[index]
        return Vector(self.dtype, self.cells, found) if isinstance(index, slice) else self.cells[found]

    def __setitem__(self, index, given):
        pairs = (
            zip(self.places[index], list(given), strict=True)
            if isinstance(index, slice)
            else [(index, given)]
        )
        for place, number in pairs:
            self.cells[place if isinstance(index, slice) else self.places[place]] = stored(self.dtype, number)

    def _apply(self, operation, other):
        others = other if isinstance(other, Vector) else [other] * len(self.places)
        if "float" in self.dtype:
            results = (operation(a, stored(self.dtype, b)) for a, b in zip(self, others, strict=True))
            return Vector(self.dtype, [stored(self.dtype, each) for each in results])
        results = [operation(a, b) for a, b in zip(self, others, strict=True)]
        if self.dtype == "uint64":
            results = [result % 2**64 for result in results]
        elif not all(map(fits_int64, results)):
            raise OverflowError("an array holds no integer past int64")
        return Vector(self.dtype, results)


def _add_operator(name):
    def in_place(self, other):
        self[:] = self._apply(getattr(operator, name), other)
        return self

    setattr(Vector, f"__{name}__", lambda self, other: self._apply(getattr(operator, name), other))
    setattr(Vector, f"__i{name}__", in_place)


for _name in ("add", "sub", "mul"):
    _add_operator(_name)


class Record:
    def __init__(self, schema, parts):
        dtypes = dict(zip(FIELDS, schema.scalars, strict=True))
        vars(self).update(
            {name: stored(dtypes[name], part) for name, part in zip(FIELDS, parts, strict=False)}
        )
        vars(self).update(cur=held(Schema([], schema.vector), parts[-2]), _dtypes=dtypes)
        vars(self).update(old=held(Schema([], schema.vector), parts[-1]))

    def __setattr__(self, name, given):
        if name in FIELDS:
            vars(self)[name] = stored(self._dtypes[name], given)
        else:
            vars(self)[name][:] = given

    def __iter__(self):
        return (getattr(self, name) for name in (*FIELDS, "cur", "old"))


def held(schema, item):
    """A new number, vector or record of the schema's type."""
    if schema.is_record:
        return Record(schema, list(item))
    if schema.vector:
        return Vector(schema.vector, [stored(schema.vector, number) for number in item])
    return stored(schema.scalars[0], item)


def flat(item):
    """The numbers in nested sequences, with a word for NaN so that it equals itself."""
    if isinstance(item, int | float):
        return ["nan" if math.isnan(item) else item]
    return [number for part in item for number in flat(part.tolist() if hasattr(part, "tolist") else part)]
