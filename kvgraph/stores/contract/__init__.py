"""The tests that every backend passes. They need pytest and Hypothesis: install `kvgraph[contract]`.

In a test file of your own:

    class TestMyBackend(BackendContract):
        backend = MyBackend
"""

import pytest

pytest.register_assert_rewrite(
    *(
        f"{__name__}.{name}"
        for name in ("blocks", "durable", "faults", "machine", "messages", "model", "positions", "shuffle")
    )
)

from kvgraph.stores.contract.blocks import BlockContract  # noqa: E402
from kvgraph.stores.contract.durable import DurableContract  # noqa: E402
from kvgraph.stores.contract.faults import FaultContract  # noqa: E402
from kvgraph.stores.contract.machine import MachineContract  # noqa: E402
from kvgraph.stores.contract.messages import MessageContract  # noqa: E402
from kvgraph.stores.contract.positions import PositionContract  # noqa: E402
from kvgraph.stores.contract.shuffle import ShuffleContract  # noqa: E402

__all__ = ["BackendContract"]


class BackendContract(
    BlockContract,
    MessageContract,
    PositionContract,
    FaultContract,
    DurableContract,
    MachineContract,
    ShuffleContract,
):
    """Tests a backend alone, and then a MessageStore on top of it. Subclass it and set `backend`."""
