"""Words Numba's report on a user's function: what cannot be compiled, and a way to write it."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

# Pieces of advice that several causes share.
_COUNT = "count in a plain dict, with votes[m] = votes.get(m, 0) + 1"
_LOOP = "write it as a loop"
_TEXT = "join strings and str(an_integer) with +, or give print the numbers themselves"
_TABLE = "make it a NumPy array or a tuple"
_APPEND = "make a list with list(x), or a longer array with np.append(x, item)"
#: What to write in place of a function, method, keyword or module, by its name. Several may share a line.
_INSTEAD = {
    "Counter defaultdict OrderedDict": _COUNT,
    "deque queue": "use a list, with the position of its front in a variable",
    "statistics": "use np.mean, np.median, np.std or np.var on an array",
    "mode": f"{_COUNT}, and take max(votes, key=votes.get)",
    "itertools": "write the loops out, with range, zip and enumerate",
    "reduce prod comb perm factorial bit_count bit_length": _LOOP,
    "itemgetter attrgetter partial": "write a lambda, as in key=lambda pair: pair[1]",
    "bisect": "use np.searchsorted",
    "reversed": "write x[::-1], or a range with a step of -1",
    "matmul inner": "write a @ b",
    "fsum": "use sum",
    "isclose": "write abs(a - b) <= tolerance",
    "tolist": "write list(x)",
    "append extend pop remove index count": _APPEND,
    "tuple frozenset": "a tuple's length is fixed, so write (x[0], x[1]), or use a list",
    "format join": _TEXT,
    "copy deepcopy": "write x.copy()",
    "time datetime": "time the run from outside, or in the master",
    "logging warnings": "use print, or report from the master",
    "fromiter": "write np.array([... for ...])",
    "axis": "an array's sum, mean, min, max and argmax take one; otherwise loop over the columns x[:, i]",
    "keepdims": "reshape the result",
    "return_counts return_index return_inverse": _COUNT,
    "int float": "write a number, math.inf or math.nan in place of text",
    "getitem": "index an array or a list with an integer; a tuple of mixed types takes only a constant",
    "setitem": "a tuple or a string cannot change, and an array or a list takes items of its own type",
    "dict set list": _TABLE,
    "type": "keep the fields in a tuple, a namedtuple or a record, and write methods as functions",
}
#: The same, with an entry for each name.
_ADVICE = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}
#: The advice for a name that has none of its own.
_OTHERWISE = "write it with loops, numbers and arrays"
#: The advice for a function that exists, but not for the types given.
_CONVERT = "convert with float(x), np.array(x) or list(x), or write it as a loop"
#: How a user writes the operators that Numba's reports name.
_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "and_": "&", "or_": "|", "xor": "^",
    "matmul": "@",
    "contains": "`in`", "getitem": "x[i]", "static_getitem": "x[i]", "setitem": "x[i] = y",
}  # fmt: skip

#: Patterns in a report, in order, and what each means. A group named `type...` is a Numba type.
_CAUSES = {
    r"scipy [\d.]+\+ is required": "compiled code needs SciPy for this part of np.linalg: install it",
    r"_pytest\.assertion|@py_": "pytest has rewritten this assert: write `if not ...: raise AssertionError`",
    r"use of yield in a closure": "a generator expression must be written inside sum, min, max, any, all, "
    "next or sorted: elsewhere, put it in square brackets",
    r"Cannot modify readonly array": "messages, edges, parameters and globals are read-only: change a copy",
    r"negated_uint64": "only & takes ~x or -x of a uint64: write x ^ (2**64 - 1), or use np.int64(x)",
    r"compiler re-entrant": f"a helper calls itself: {_LOOP}, with a list for a stack",
    r"use of cell variable": "an inner function calls itself, or reads a variable that is first set below "
    f"it: {_LOOP}, or set the variable above",
    r"Cannot capture .* variable '(?P<name>\w+)'": "an inner function that reads {name} cannot be passed on: "
    "call it in a loop or a list comprehension",
    r"opcode \(IMPORT_NAME\)": "an import must be outside the function",
    r"opcode \(LOAD_BUILD_CLASS\)": f"compiled code cannot define a class: {_ADVICE['type']}",
    r"opcode \(UNPACK_EX\)": "compiled code cannot unpack with *: write first, rest = x[0], x[1:]",
    r"opcode \((STORE|DELETE)_GLOBAL\)": "a global cannot change: keep state in v.value or an aggregator",
    r"Illegal IR, del found": "compiled code cannot delete a variable: leave the del out",
    r"context manager": "compiled code has no `with`: read files before the run, into parameters",
    r"format spec in f-strings|FORMAT_WITH_SPEC|CONVERT_VALUE|>>> mod\((unicode|Literal\[str)": "compiled "
    f"code cannot format text: {_TEXT}",
    r"print\(\) function .* keyword": "print takes no keywords in compiled code: leave them out",
    r"len\(args\) != 3|[Rr]educ\w+ function|function reduce>": f"compiled code cannot use reduce: {_LOOP}",
    r"dtype=Function\(<class '(?P<name>int|bool)'": "a dtype must be NumPy's: write np.int64 or np.bool_",
    r"setitem\(array\(undefined, 1d, C\), \w+, [\w ]*array": "np.array cannot join a list of arrays: "
    "make np.empty((rows, columns)) and fill its rows",
    r"unsupported NumPy function 'numpy.(?P<name>\w+)'": "compiled code cannot use np.{name}: {instead}",
    r"Unknown attribute 'add' of type \w*iter": "write a set comprehension as set(... for ...)",
    r"Unknown attribute '(?P<name>\w+)' of type Vertex_": "a vertex has no member '{name}'",
    r"Unknown attribute '(?P<name>\w+)' of type Module\(<module '(?P<owner>[\w.]+)'": "compiled code "
    "cannot use {owner}.{name}: {instead}",
    r"Unknown attribute '(?P<name>\w+)' of type (?P<type>.*)": "{type} has no .{name} in compiled code: "
    "{instead}",
    r"Untyped global name '(?P<name>\w+)'.*<class '(?P<owner>[\w.]+)'>": "compiled code cannot use {name}: "
    "{instead}",
    r"reflected (?P<owner>list|set).* variable '(?P<name>\w+)' in globals": "compiled code cannot read "
    f"the {{owner}} {{name}} from outside the function: {_TABLE}",
    r"Cannot unify \S+ and [\w ]*array.* for '(\$sum_|acc\b)": "a sum of arrays needs an array to start "
    "from: write sum(rows, np.zeros(n)), or x.sum(axis=0)",
    r"Cannot unify (?P<types>.*) for '\$": "this gives {types}: make them one type",
    r"Cannot unify (?P<types>.*) for '(?P<name>[^.#']+)": "the variable {name} must keep one type, and it "
    "holds {types}: use two variables, or start it with the type that it ends with",
    r"unify return type from the following types: (?P<types>.*)": "the function returns {types}: "
    "return one type everywhere",
    r"Cannot infer the type of variable|Undecided type": "nothing shows what an empty list, dict or set "
    "will hold: store an item before you read one, as in `if key not in d: d[key] = [item]`",
    r"Type of variable '(?P<name>\w+)[^']*' cannot be determined": "the variable {name} has no clear type: "
    "set it before it is read, and give a comprehension's variable a name of its own",
    r">>> (impl_\w+|dict_\w+|\w+item)\(DictType\[": "a dict has one type of key and one of value, "
    "and this gives it another: convert with int(x), or start it with floats",
    r"literal list|LiteralList|LiteralStrKey": "a list or dict holds one type: use a tuple for a mix",
    r"BoundFunction\(list\.\w+ for (?P<type>.*)\) with parameters \((?P<types>.*)\)": "{type} holds one "
    "type, and this gives it {types}: use another list",
    r"(failed to unpack|Invalid use of getiter with parameters) \(?(?P<type>.*)": "cannot loop over or "
    "unpack {type}: use an array, a list, a range, or a tuple of one type",
    r"Unsupported array index type (?P<type>\w+)": "an index cannot be {type}: write int(x)",
    r'Cannot bind .* "TypeError: (?P<name>.*)"': "this call does not match the function: {name}",
    r"(?s)(?P<name>missing a required argument: '\w+'|too many positional arguments)"
    r".*BoundFunction[^\n]*(Vertex|Edge)": "this call does not match the method: {name}",
    r"unexpected keyword argument '(?P<name>\w+)'": "this function takes no {name}= in compiled code: "
    "{instead}",
}
#: The first pattern that a Numba type starts with gives its plain name.
_KINDS = {
    r"u?int\d|Literal\[int": "an integer",
    r"float\d": "a float",
    r"bool|Literal\[bool": "a bool",
    r"unicode|Literal\[str": "a string",
    r"none|None": "None",
    r"datetime64": "a time",
    r"timedelta64": "a duration",
    r"Optional": "a value that may be None",
    r"[\w ]*array\(": "an array",
    r"Record": "a record",
    r"Vertex": "a vertex",
    r"(Literal|reflected )?[Ll]ist": "a list",
    r"(reflected )?[Ss]et": "a set",
    r"Dict|LiteralStrKey": "a dict",
    r"\w*Tuple": "a tuple",
    r"Function|type\(|BoundFunction": "a function",
}


def described(kind: object) -> str:
    """Return a Numba type in plain words, such as "an array"."""
    return next((words for start, words in _KINDS.items() if re.match(start, str(kind))), "an object")


def reason(report: str, users: Collection[str]) -> str | None:
    """Return the cause of a nested report, if it is a known one. `users` names the user's functions."""
    if ours := re.search(r"kvgraph: (.*)", report):
        return ours[1]
    for pattern, wording in _CAUSES.items():
        if match := re.search(pattern, report):
            return _filled_in(wording, match.groupdict())
    return _failed_call(report, users)


def _filled_in(wording: str, found: dict[str, Any]) -> str:
    """Return a cause's wording with what its pattern found, and with types in plain words."""
    plain = {
        "type": described(found.get("type")),
        "types": _listed(found.get("types", "")),
        "instead": _instead(found.get("name", ""), found.get("owner", "")),
    }
    return wording.format_map(found | plain)


def _failed_call(report: str, users: Collection[str]) -> str | None:
    """Return words for the call that the innermost of the user's functions could not make, or None.

    A report lists the calls that failed, each inside the one before it.
    """
    calls = re.findall(r">>> (\S+?)\((.*)\)", report)
    users_calls = [position for position, (name, _) in enumerate(calls) if name in users]
    if not users_calls or users_calls[-1] == len(calls) - 1:
        return None
    name, kinds = calls[users_calls[-1] + 1]
    name = re.sub(r"^(array|np|ol)_", "", name)  # how Numba names its implementations
    what = _OPERATORS.get(name.removeprefix("i"), _OPERATORS.get(name, name))  # `iadd` is `+` too
    return f"compiled code has no {what} for {_listed(kinds)}: {_instead(name, otherwise=_CONVERT)}"


def _instead(*names: str, otherwise: str = _OTHERWISE) -> str:
    """Return the advice for the first of these names that has any."""
    return next((_ADVICE[name] for name in names if name in _ADVICE), otherwise)


def _listed(kinds: str) -> str:
    """Return Numba's list of types in plain words."""
    count = 1
    while count:  # brackets go from the inside out, and leave their first word
        kinds, count = re.subn(r"[(\[<](\w*)[^()\[\]<>]*[)\]>]", r"{\1}", kinds)
    parts = [re.sub(r"^\w+=", "", each) for each in re.split(", | and ", kinds)]
    *first, last = (described(each.replace("Literal{", "Literal[").replace("{", "(")) for each in parts)
    return f"{', '.join(first)} and {last}" if first else last
