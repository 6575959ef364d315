"""Detection of heap leaks on a virtual board."""

import os

TURN_COUNT = 1020 if os.environ.get("LONG_RUNS") else 480  # with a sample after each 60


class HeapDriftMonitor:
    """Samples a board's free heap, separately before and after the one-time load at 60 s."""

    def __init__(self, board, link):
        self._board, self._link, self._samples = board, link, {False: [], True: []}

    def record_sample(self):
        before = self._board.flash.read("config.good")
        free_bytes = self._link.request("status")["free_heap"]
        if before == self._board.flash.read("config.good"):
            self._samples[bool(before)].append(free_bytes)

    def get_leaked_bytes(self):
        """Return the drop in free heap, ignoring the first sample, taken before any reconnect."""
        early, late = self._samples.values()
        series = [samples for samples in (early[1:], late) if len(samples) > 3]
        assert series, "too few samples to show a drift"
        return sum(min(samples[:3]) - max(samples[-3:]) for samples in series)
