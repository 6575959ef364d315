import pytest

from moteclaw_host.sim import parts
from support.control_calls import GREENHOUSE_DEVICES


@pytest.fixture
def greenhouse_board(mote):
    mote.attach(parts.DS18B20(21), 4)
    mote.set_input(34, 2000)
    mote.set_input(32, 1)
    mote.load_rules({"devices": GREENHOUSE_DEVICES})
    mote.advance(3)
    return mote
