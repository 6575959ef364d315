"""`python -m soak board|node TURNS SEED`. The node soak needs its own mount namespace."""

import contextlib
import sys
import time


def main(target, turn_count, seed):
    if target == "board":
        from soak.board import BoardSoak as Soak
    else:
        from soak.node import NodeSoak as Soak
    start = time.monotonic()
    with contextlib.ExitStack() as stack:
        soak = Soak(int(seed), stack)
        try:
            soak.run(
                int(turn_count), lambda line: print(f"{time.monotonic() - start:5.0f} s: {line}")
            )
        except BaseException:
            print(*soak.event_log, sep="\n")
            raise
        finally:
            print(f"The {target}, seed {seed}: {len(soak.ledger.turns)} turns")
            for name, count in sorted(soak.counters.items()):
                print(f"{count:7} {name}")


sys.stdout.reconfigure(line_buffering=True)
main(*sys.argv[1:])
