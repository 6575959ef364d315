"""Runs this directory's tests on MicroPython, which has neither pytest nor unittest."""

import asyncio
import gc
import sys


def run(module_name):
    """Run the tests of `module_name`. Print one PASS or FAIL line for each, then END."""
    module = __import__(module_name)
    for name in sorted(dir(module)):
        if name.startswith("test_"):
            gc.collect()
            try:
                result = getattr(module, name)()
                if result is not None:
                    asyncio.run(result)
                print("PASS", name)
            except Exception as error:
                sys.print_exception(error)
                print("FAIL", name)
            asyncio.new_event_loop()
    print("END")
