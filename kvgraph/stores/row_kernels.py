"""The kernels of `rows.py`: grouping integer ids, following an order of groups, and matching text ids."""

from __future__ import annotations

import numpy as np

from kvgraph.arrays.ragged import Ragged
from kvgraph.compiler.kernels import borrowed, frozen, inlined, kernel

#: The most bits by which a pass of the radix sort splits the ids. Its cursors stay in the nearest cache.
_DIGIT_BITS = 11


def group_integers(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order of some integers, and the offsets in it of the distinct ones.

    It is a radix sort, lowest digit first, of words that hold some bits of an id above its position.
    """
    distances = np.subtract(ids, ids.min(), dtype=np.int64).view(np.uint64)
    id_bits = max(int(distances.max()).bit_length(), 1)
    position_bits = len(ids).bit_length()
    room = 64 - position_bits
    if id_bits <= room:
        order = _sort_with_positions(distances, id_bits, position_bits)
    else:  # the ids' lower bits and then their upper ones
        by_lower = _sort_with_positions(distances.copy(), room, position_bits)
        upper = distances.take(by_lower) >> room
        order = by_lower.take(_sort_with_positions(upper, id_bits - room, position_bits))
        distances = distances.take(order)
    starts = np.empty(len(ids) + 1, np.int64)
    distinct = _find_starts(distances, starts)
    return order, starts[: distinct + 1].copy()


def _sort_with_positions(numbers: np.ndarray, bits: int, position_bits: int) -> np.ndarray:
    """Replace some numbers by their lowest `bits` bits in ascending order. Return their stable order."""
    passes = -(-bits // _DIGIT_BITS)
    digit_bits = -(-bits // passes)
    cursors = np.empty(1 << digit_bits, np.uint32)
    order = np.empty(len(numbers), np.int64)
    words = numbers
    spare = order.view(np.uint64)
    _pack(words, position_bits)
    for digit in range(passes):
        _sort_by_digit(words, position_bits + digit * digit_bits, cursors, spare)
        words, spare = spare, words
    _unpack(words, position_bits, numbers, order)
    return order


@kernel
def _pack(numbers: np.ndarray, position_bits: int) -> None:
    for position in range(len(numbers)):
        numbers[position] = (numbers[position] << np.uint64(position_bits)) | np.uint64(position)


@kernel
def _unpack(words: np.ndarray, position_bits: int, numbers: np.ndarray, order: np.ndarray) -> None:
    """Undo `_pack`. The words may lie in either of the other arrays."""
    mask = np.uint64((1 << position_bits) - 1)
    for place in range(len(words)):
        word = words[place]
        numbers[place] = word >> np.uint64(position_bits)
        order[place] = word & mask


@kernel
def _sort_by_digit(words: np.ndarray, shift: int, cursors: np.ndarray, out: np.ndarray) -> None:
    """Put words in stable order of the digit at `shift`, which has a value for each cursor."""
    mask = np.uint64(len(cursors) - 1)
    for digit in range(len(cursors)):
        cursors[digit] = 0
    for place in range(len(words)):
        cursors[(words[place] >> np.uint64(shift)) & mask] += 1
    total = 0
    for digit in range(len(cursors)):
        count = cursors[digit]
        cursors[digit] = total
        total += count
    for place in range(len(words)):
        word = words[place]
        value = (word >> np.uint64(shift)) & mask
        cursor = cursors[value]
        cursors[value] = cursor + 1
        out[cursor] = word


@kernel
def _find_starts(ascending: np.ndarray, starts: np.ndarray) -> int:
    """Fill in where each distinct number starts, and where the last ends. Return how many there are."""
    distinct = 0
    previous = ~ascending[0]
    for place in range(len(ascending)):
        current = ascending[place]
        starts[np.uint64(distinct)] = place
        distinct += current != previous  # without a branch, which could not be predicted
        previous = current
    starts[distinct] = len(ascending)
    return distinct


def follow_groups(order: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`rows.ranges` for all the groups between some bounds, none of them empty, in some order."""
    positions = np.zeros(bounds[-1], np.int64)
    offsets = np.empty(len(bounds), np.int64)
    _follow_groups(order, bounds, offsets, positions)
    return positions, offsets


@kernel
def _follow_groups(order: np.ndarray, bounds: np.ndarray, offsets: np.ndarray, positions: np.ndarray) -> None:
    """Mark the jumps between groups, then add them up: a loop for each group would mispredict its end."""
    total = 0
    previous_stop = 0
    for place in range(len(order)):
        group = np.uint64(order[place])
        offsets[place] = total
        positions[np.uint64(total)] = bounds[group] - previous_stop
        previous_stop = bounds[group + np.uint64(1)]
        total += previous_stop - bounds[group]
    offsets[len(order)] = total
    position = -1
    for place in range(len(positions)):
        position += positions[place] + 1
        positions[place] = position


#: A column of byte strings: its offsets and its data.
_Strings = tuple[np.ndarray, np.ndarray]


@inlined
def _compare(ours: _Strings, our_position: int, theirs: _Strings, their_position: int) -> int:
    """Return a number below, at or above 0 as our string is below, equal to or above theirs."""
    our_offsets, our_text = ours
    their_offsets, their_text = theirs
    our_start = our_offsets[our_position]
    their_start = their_offsets[their_position]
    our_length = our_offsets[our_position + 1] - our_start
    their_length = their_offsets[their_position + 1] - their_start
    for step in range(min(our_length, their_length)):
        our_byte = np.int64(our_text[np.uint64(our_start + step)])
        their_byte = np.int64(their_text[np.uint64(their_start + step)])
        if our_byte != their_byte:
            return int(our_byte - their_byte)
    return our_length - their_length


def match_text(ours: Ragged, theirs: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions, in each of two columns of distinct ascending strings, of those that both have."""
    matches = np.empty((2, min(len(ours), len(theirs))), np.int64)
    our_arrays = frozen(ours.offsets), frozen(ours.data)
    their_arrays = frozen(theirs.offsets), frozen(theirs.data)
    count = _match_text(our_arrays, their_arrays, matches)
    return matches[0, :count], matches[1, :count]


@kernel
def _match_text(owned_ours: _Strings, owned_theirs: _Strings, matches: np.ndarray) -> int:
    ours = borrowed(owned_ours)
    theirs = borrowed(owned_theirs)
    our_position = their_position = count = 0
    while our_position < len(ours[0]) - 1 and their_position < len(theirs[0]) - 1:
        difference = _compare(ours, our_position, theirs, their_position)
        if difference == 0:
            matches[0, count] = our_position
            matches[1, count] = their_position
            count += 1
        if difference <= 0:
            our_position += 1
        if difference >= 0:
            their_position += 1
    return count
