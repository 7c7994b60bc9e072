"""The shuffle against a dict of lists."""

import numpy as np
import pytest

from kvgraph.errors import InputError
from kvgraph.options import Options
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import RoundRobin, Shuffled, shuffle, shuffle_into


def by_index(rows, bits):
    def receive(partition):
        return {
            (partition << bits) + local: batch.messages[start:stop].tolist()
            for batch in rows.batches(partition, whole=True)
            for local, start, stop in zip(batch.ids.tolist(), batch.offsets, batch.offsets[1:], strict=False)
        }

    return {index: found for own in rows.each(receive).values() for index, found in own.items()}


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3}, {"threads": 3, "message_memory": 0}])
def test_rows_arrive_in_order_of_their_tasks(options):
    random = np.random.default_rng(1)
    sent = {task: (random.integers(0, 40, 50), random.random(50)) for task in (0, 1, 2, 5, 9, 10, 30)}
    expected = {}
    for indexes, values in sent.values():
        for index, value in zip(indexes.tolist(), values.tolist(), strict=True):
            expected.setdefault(index, []).append(value)
    with ExecutionContext(Options().updated(**options)) as ctx:
        rows = shuffle(ctx, RoundRobin(ctx, 6, 3), "float64", lambda t, out: out.send(*sent[t]), list(sent))
        assert by_index(rows, 3) == expected
        assert rows.store.closed
        assert ctx.budget.buffered == 0


def test_one_pass_fills_several_outputs():
    def send(task, chosen, direct):
        chosen.send(np.array([3, 0]), [task, -task], np.array([1, 1]))
        direct.add(1, [1 << 40], [task / 2])

    with ExecutionContext(Options()) as ctx:
        outputs = [Shuffled(ctx, RoundRobin(ctx, 2, 1), kind) for kind in ("int32", "float64")]
        shuffle_into(ctx, outputs, send, [1, 2])
        assert by_index(outputs[0], 1) == {0: [-1, -2], 3: [-1, -2]}
        assert by_index(outputs[1], 1) == {(1 << 40) + 2: [0.5, 1.0]}


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((np.array([-1]), [1]), "lie in a partition"),
        ((np.array([4]), [1]), "lie in a partition"),
        ((np.array([0, 1]), [1]), "2 indexes and 1 rows"),
        ((np.array([0]), [1], np.array([1])), "among the 1 rows"),
    ],
)
def test_rows_without_a_place_are_refused(arguments, error):
    with ExecutionContext(Options()) as ctx, pytest.raises(InputError, match=error):
        shuffle(ctx, RoundRobin(ctx, 2, 1), "int64", lambda _, out: out.send(*arguments))
