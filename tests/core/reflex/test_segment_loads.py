"""Budgets for segment loads, each of which costs a Pico a garbage collection and a flash read."""

from moteclaw_host.sim import parts
from support import full_board

COUNTER_MODULE = b"""
import builtins
real_open, paths = open, []
def open_and_count(path, mode="r"):
    if path.endswith(("code.bin", "rules.jsonl")):
        paths.append(path[-1])
    return real_open(path, mode)
builtins.open = open_and_count

def report_counts(text):
    counts = "%d %d" % (paths.count("n"), paths.count("l"))
    paths.clear()
    return counts

def setup(board):
    board.dispatcher.commands["counts"] = ("", report_counts)
"""
# The most segment loads and openings of the rules file.
BUDGETS = {"/rules": (105, 2), "/rules pause mist": (60, 8), "/set lamp on": (16, 0)}


def test_commands_on_a_full_board_stay_within_their_budgets(make_mote):
    mote = make_mote(files={"user/counter.py": COUNTER_MODULE}, telegram=True)
    mote.attach(parts.DHT22(), 18)
    mote.attach(parts.DS18B20(), 19)
    mote.load_rules({"devices": full_board.DEVICES, "rules": full_board.RULES})
    counts = {}
    for command in BUDGETS:
        mote.advance(5)
        mote.say("/counts")
        mote.say(command)
        counts[command] = tuple(map(int, mote.say("/counts").split()))
    for command, (max_load_count, max_open_count) in BUDGETS.items():
        load_count, open_count = counts[command]
        assert 0 < load_count <= max_load_count and open_count <= max_open_count, counts
