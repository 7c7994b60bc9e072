"""What a column's name says: that it is one end of an edge, an id, or something known about an edge."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


def _pairs(listed: str) -> frozenset[tuple[str, ...]]:
    return frozenset(tuple(pair.split(":")) for pair in listed.split())


#: Any of the first and any of the second make a pair.
SOURCES = _words("source src from origin orig sender")
TARGETS = _words("target dst dest destination to tgt trg receiver recipient sink")
#: With these further pairs, which have the source first.
_WORD_PAIRS = frozenset(itertools.product(SOURCES, TARGETS)) | _pairs(
    "start:end start:stop begin:end init:term caller:callee parent:child user:friend head:tail tail:head "
    "subject:object follower:followee follower:followed follower:following citing:cited payer:payee "
    "exporter:importer lender:borrower ego:alter bait:prey pre:post left:right first:second "
    "regulator:target tf:target"
)
#: These tell two names apart, as in word1 and word2, and so they do two ids.
_MARK_PAIRS = _pairs("1:2 0:1 a:b l:r u:v one:two")
#: These are a pair only as whole names.
_LETTER_PAIRS = _pairs("i:j x:y")
#: The columns of a store's `to_arrow`, whose messages are the ids at the edges' other ends.
_STORE_COLUMNS = (["id", "message"], ["id", "key", "message"])
#: Their order in the table decides, since knowledge graphs and graph theory disagree.
_UNORDERED = _words("head tail")
#: What a vertex is called. With a mark, such a name is no id.
_NOUNS = _words("node vertex id v col column gene protein word name item entity author user person")
#: Words that change nothing about which end a name means.
_FILLERS = _words("node vertex id")
#: A name with one of these words is about an edge, unless it ends in "id".
_FACTS = _words(
    "weight time timestamp date datetime year month day hour since created updated valid duration "
    "type label kind class category relation relationship predicate interaction sign directed layer status "
    "score rating count amount value cost price distance dist length capacity flow size quantity total "
    "probability prob similarity confidence strength frequency freq correlation pvalue rank age clicks "
    "lat lon lng latitude longitude port color colour note comment description"
)
#: These are, as whole names.
_SHORT_FACTS = _words("w wt t ts n p key km number rel")
#: The words that are recognised when "node" or "id" is glued to them.
_VOCABULARY = _FACTS.union(_NOUNS, *_WORD_PAIRS)
#: The well-known names of a vertex table's ids, the best first.
_VERTEX_IDS = ("id", "vertex", "node")
#: A column whose name ends in one of these may be a table's ids.
_ID_ENDINGS = _words("id ids key uid uuid guid identifier")
#: So may one whose whole name is one of these.
_ID_NAMES = _NOUNS | _words("index idx code label address account customer member")

#: A word within a name: a run of capitals, a word in lower or title case, a number, or other letters.
_WORD = re.compile(r"IDs|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W\d_a-zA-Z]+")
#: A word with an ending that nothing sets apart, as in sourcenodeid.
_GLUED = re.compile(r"(.+?)(node|vertex)?(id)?s?")
#: Neo4j's `name:type`. The groups are the name, the kind of id and the id space.
_NEO4J = re.compile(
    r"(.*):(?:((?:START_|END_)?ID)(?:\((.*)\))?|int|long|float|double|string|boolean|date(?:time)?)"
)
is_row_label = re.compile(r"|Unnamed: [0-9]+|__index_level_[0-9]+__").fullmatch
#: For each word of a source: the words that its target may have in that place.
_PARTNERS: dict[str, list[str]] = {}
for _one, _other in sorted(_WORD_PAIRS | _MARK_PAIRS | _LETTER_PAIRS):
    _PARTNERS.setdefault(_one, []).append(_other)


def bare(name: str) -> str:
    """Return a name without Neo4j's type.

    >>> bare("weight:double"), bare("userId:ID(User)"), bare(":START_ID(User)"), bare(":TYPE")
    ('weight', 'ID', 'START_ID', ':TYPE')
    """
    typed = _NEO4J.fullmatch(name)
    if not typed:
        return name
    return typed[2] or typed[1]


def id_space(name: str) -> str | None:
    """Return the id space that Neo4j's header gives a column."""
    typed = _NEO4J.fullmatch(name)
    return typed[3] if typed else None


@functools.lru_cache(1 << 12)
def words(name: str) -> tuple[str, ...]:
    """Return a name's words in lower case.

    >>> words("FromNodeId"), words(" SOURCEID"), words("word2"), words("nodea")
    (('from', 'node', 'id'), ('source', 'id'), ('word', '2'), ('node', 'a'))
    """
    return tuple(part for word in _WORD.findall(bare(name[:200])) for part in _unglued(word.lower()))


def _unglued(word: str) -> Sequence[str]:
    """Return the words that are glued together in one, such as "sourceid" or "nodea"."""
    glued = _GLUED.fullmatch(word)
    if word in _VOCABULARY or not glued:
        return [word]
    if glued[1] in _VOCABULARY:
        return list(filter(None, glued.groups()))
    if word[:-1] in _NOUNS - {"v"} and word[-1] in "ab":
        return [word[:-1], word[-1]]
    return [word]


def is_fact(name: str) -> bool:
    """Whether a name is that of a weight, a time, a type or the like."""
    own = words(name)
    return bool(own) and own[-1] != "id" and (" ".join(own) in _SHORT_FACTS or not _FACTS.isdisjoint(own))


def end_of(name: str) -> str | None:
    """Return "source" or "target" if a name is a well-known one for that end."""
    meaning = " ".join(_meaning(name))
    if meaning in SOURCES:
        return "source"
    return "target" if meaning in TARGETS else None


def _meaning(name: str) -> tuple[str, ...]:
    return tuple(word for word in words(name) if word not in _FILLERS)


class Pair(NamedTuple):
    """Two columns whose names differ by one word."""

    source: int
    target: int
    #: The words that they share, and the two that differ.
    stem: tuple[str, ...]
    ends: tuple[str, str]

    @property
    def columns(self) -> set[int]:
        return {self.source, self.target}

    @property
    def is_marked(self) -> bool:
        """Whether only a digit or a letter tells them apart."""
        return self.ends not in _WORD_PAIRS

    @property
    def is_of_ids(self) -> bool:
        return bool(self.stem) and self.stem[-1].endswith("id")

    @property
    def is_of_facts(self) -> bool:
        """Whether these are two times or the like, as a bare start and end mostly are."""
        return is_fact(" ".join(self.stem)) or (not self.stem and self.ends[0] in ("start", "begin"))


def find_pairs(names: Sequence[str], among: Sequence[int]) -> list[Pair]:
    """Return the pairs among some columns. Loose ones, such as `source` and `target_id`, come last."""
    if [names[i] for i in sorted(among)] in _STORE_COLUMNS:
        return [Pair(min(among), max(among), (), ("source", "target"))]
    exact = list(_pairs_by({i: words(names[i]) for i in among}, len(names)))
    if any(not pair.is_of_facts for pair in exact):
        return exact
    known = [pair.columns for pair in exact]
    loose = _pairs_by({i: _meaning(names[i]) for i in among}, len(names))
    return exact + [pair for pair in loose if pair.columns not in known]


def _pairs_by(worded: dict[int, tuple[str, ...]], width: int) -> Iterator[Pair]:
    """Yield the pairs among columns with these words, in a table of `width` columns."""
    columns: dict[tuple[str, ...], list[int]] = {}
    for column, own in worded.items():
        columns.setdefault(own, []).append(column)
    for source, own in worded.items():
        for at, word in enumerate(own):
            before = own[:at]
            after = own[at + 1 :]
            # V1, V2 and V3 alone are an edge and its weight, and so are a, b and c without a matrix's labels.
            third, count = ("3", len(worded)) if word.isdigit() else ("c", width)
            in_a_series = count > 3 and (*before, third, *after) in columns
            for other in _PARTNERS.get(word, ()):
                if (word, other) in _LETTER_PAIRS and len(own) > 1:
                    continue
                for target in columns.get((*before, other, *after), ())[:2]:
                    pair = Pair(source, target, before + after, (word, other))
                    if not ((pair.is_marked and in_a_series) or (word in _UNORDERED and target < source)):
                        yield pair


def shared_name(source: str, target: str) -> str:
    """Return what two names have in common, in lower case.

    >>> shared_name("unique_id_l", "unique_id_r"), shared_name("From Bank", "To Bank"), shared_name("a", "b")
    ('unique_id', 'bank', '')
    """
    return "_".join(word for word in words(source) if word in words(target))


def names_edges(cells: Sequence[str], below: Sequence[Sequence[str]] = ()) -> bool | None:
    """Whether a row names an edge list's columns, given the rows below. None if it might, and might not."""
    well_known = set(map(end_of, cells)) - {None}
    if len(cells) > 2 and ("weight",) in map(words, cells):
        well_known.add("weight")
    if len(well_known) >= 2:
        return True
    if any(re.fullmatch(r"[-+.,0-9]+", cell) for cell in cells):
        return False
    verdicts = [_heads(pair, cells, below) for pair in find_pairs(cells, range(len(cells)))]
    if True in verdicts:
        return True
    return None if None in verdicts else False


def _heads(pair: Pair, cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool | None:
    """Whether a pair such as node1 and node2 names its columns, and is not two ids. None if in doubt."""
    own = {cells[i] for i in pair.columns}
    ids = {row[i] for row in below if row != cells for i in pair.columns if i < len(row)}
    if own & ids:
        return False
    if not pair.is_marked:
        return True
    if not below:
        if not pair.stem:
            return False
        return True if pair.is_of_ids or _NOUNS.issuperset(pair.stem) else None
    if not set(map(_shape, own)).isdisjoint(map(_shape, ids)):
        return False
    numbered = pair.ends[0].isdigit() and any(re.search(r"[^\W\d][0-9]+$", cell) for cell in ids)
    return None if numbered and not _NOUNS.issuperset(pair.stem) else True


def _shape(cell: str) -> str:
    """Return a cell with 9 for each number, and a or A for each lone letter.

    >>> _shape("nodeA"), _shape("node12"), _shape("q")
    ('nodeA', 'node9', 'a')
    """

    def general(word: re.Match[str]) -> str:
        if word[0].isdigit():
            return "9"
        if len(word[0]) > 1:
            return word[0]
        return "A" if word[0].isupper() else "a"

    return _WORD.sub(general, cell)


def vertex_id_column(names: Sequence[str]) -> int | None:
    """Return the column that has a well-known name for vertex ids."""
    own = [words(name) for name in names]
    known = [(word, *more) for word in _VERTEX_IDS for more in ((), ("id",))]
    return next((own.index(name) for name in known if name in own), None)


def is_like_an_id(name: str) -> bool:
    """Whether a column of this name may hold a table's ids.

    >>> is_like_an_id("userId"), is_like_an_id("account"), is_like_an_id("n_tx"), is_like_an_id("paid")
    (True, True, False, False)
    """
    own = words(name)
    return bool(own) and (own[-1] in _ID_ENDINGS or " ".join(own) in _ID_NAMES)


def names_vertices(cells: Sequence[str], below: Sequence[Sequence[str]] = ()) -> bool:
    """Whether a row has a well-known name for a column of vertex ids."""
    filled = [cell for cell in cells if cell]
    if ("id",) in map(words, filled):
        return True
    return bool(filled) and (vertex_id_column(filled[:1]) == 0 or words(filled[0]) == ("name",))
