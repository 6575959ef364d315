"""Merged functions behave as their source does on CPython, and have the source's tracebacks."""

import contextlib
import io
import random
import re
import textwrap

import pytest

from moteclaw_host.bundle import line_tables, tracebacks
from support.linked_program import link_modules

FUNCTIONS = """
    import asyncio
    def get_nothing(): pass
    def scale_value(value, factor=2, *, offset=0):
        total = value * factor
        return total + offset
    def find_index(values, expected):
        for index, value in enumerate(values):
            if value == expected:
                return index
    def catch_error(text):
        try:
            return int(text)
        except ValueError as error:
            return type(error).__name__
        finally:
            print("finally")
    def count_down(count): return [count] + count_down(count - 1) if count else []
    def list_squares(values): return [value * value for value in values if value]
    def iter_pairs(first, second):
        yield first
        yield second
    def iter_repeats(value, count):
        for _ in range(count):
            yield value
    async def get_later(value):
        await asyncio.sleep(0)
        return value
    async def add_later(first, second): return await get_later(first) + second
    class Meter:
        total_count = 0
        def add_count(self, count):
            self.total_count += count
            return self
        def get_total(self, scale=1): return self._scale_total(scale)
        def _scale_total(self, scale): return scale_value(self.total_count, scale)
    class FlowMeter(Meter):
        def get_rate(self): return self.get_total() / 2
    def log_value(value):
        print("evaluated", value)
        return value
    def run_all():
        print(get_nothing(), scale_value(3), scale_value(3, 4, offset=1), scale_value(value=5))
        print(find_index("ab", "b"), find_index("", 1), catch_error("7"), catch_error("x"))
        print(count_down(2), list_squares([0, 2]), *iter_pairs(1, 2), *iter_repeats("a", 2))
        print(FlowMeter().add_count(4).get_rate())
        print(scale_value(log_value(1), offset=log_value(2)))
"""
CALLS = """
    import asyncio
    async def run_calls():
        run_all()
        meter = Meter().add_count(2)
        print(meter.get_total(), meter.get_total(scale=3), scale_value(1, factor=7))
        print(await add_later(1, 2), await get_later(3))
"""
IMPORTS = "from moteclaw.library import Meter, add_later, get_later, run_all, scale_value\n"
MAIN = "import asyncio\nfrom moteclaw.user import run_calls\nasyncio.run(run_calls())"


def run_on_cpython(source):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(source, {})
    return output.getvalue()


def count_functions(program, segment_name):
    (source,) = [it.source for it in program.segments if it.name == segment_name]
    return source.count("def ")


@pytest.mark.parametrize(
    "layout_fields",
    [
        {},
        {"resident": ["library"]},
        {"retention": {"persistent": ["library"]}},
        {"staged": ["user"]},
    ],
)
def test_merged_functions_behave_as_their_source(run_linked, layout_fields):
    functions, calls = map(textwrap.dedent, (FUNCTIONS, CALLS))
    modules = {"library": functions, "user": IMPORTS + calls}
    expected = run_on_cpython(functions + calls + "asyncio.run(run_calls())")
    assert run_linked(MAIN, modules, **layout_fields) == expected
    if "resident" not in layout_fields:
        program = link_modules(MAIN, modules, **layout_fields)
        assert count_functions(program, "library") <= functions.count("def ") // 2


@pytest.mark.parametrize(
    ("definition", "use"),
    [
        ("def combine(first, second): return first - second", "list(map(combine, [5], [3]))"),
        ("def combine(first, second): return first - second", "combine(*(5, 3))"),
        ("def combine(first, second): return first - second", "combine(second=3, first=5)"),
        ("def combine(first, second): return first - second", "combine(5, **{'second': 3})"),
        ("def combine(*values): return values", "combine(5, 3)"),
        (
            "def combine(first, seen=[]): return seen.append(first) or seen",
            "combine(5), combine(3)",
        ),
        ("def combine(first): return lambda: first", "combine(5)()"),
    ],
)
def test_function_stays_separate_if_merging_could_change_a_call(run_linked, definition, use):
    source = f"{definition}\ndef get_one(): return 1\ndef run_all(): print(get_one(), {use})\n"
    source = source.replace("combine", "_combine")
    main = "from moteclaw.library import run_all\nrun_all()"
    assert run_linked(main, {"library": source}) == run_on_cpython(source + "run_all()")
    assert count_functions(link_modules(main, {"library": source}), "library") == 2


def test_overridden_and_bound_methods_stay_in_their_classes(run_linked):
    source = textwrap.dedent("""
        class Device:
            def get_name(self): return "device"
            def get_unit(self): return "%"
            def get_label(self): return self.get_name() + self.get_unit()
        class Pump(Device):
            def get_name(self): return "pump " + super().get_name()
        def run_all():
            get_unit = Pump().get_unit
            print(Pump().get_label(), Device().get_label(), get_unit())
    """)
    main = "from moteclaw.library import run_all\nrun_all()"
    assert run_linked(main, {"library": source}) == run_on_cpython(source + "run_all()")


def test_function_with_a_small_frame_still_allocates_nothing(run_linked):
    variables = ", ".join(f"value_{index}" for index in range(12))
    source = f"""
        def get_one(): return 1
        def get_two(): return 2
        def unpack_values(values):
            {variables} = values
    """
    main = """
        from micropython import mem_total
        from moteclaw.library import get_one, get_two, unpack_values
        values, before, after = tuple(range(12)), 0, 0
        for is_large in (False, True):
            before = mem_total()
            unpack_values(values) if is_large else get_one() + get_two()
            after = mem_total()
            print(after > before)
    """
    assert run_linked(main, {"library": source}, resident=["library"]) == "False\nTrue\n"


@pytest.mark.parametrize("has_line_numbers", [True, False])
def test_traceback_names_each_member(run_linked, monkeypatch, has_line_numbers):
    padding = "value = value" + " + value" * 20  # longer than one entry of a line table
    source = f"""
        class Pump:
            def start_motor(self, value):
                {padding}
                return check_speed(value)
        def get_nothing(): pass
        def check_speed(value):
            {padding}
            return divide_value(value, get_nothing())
        def divide_value(value, divisor):
            return value // divisor
        def run_all():
            Pump().start_motor(1)
    """
    main = "from moteclaw.library import run_all\nrun_all()"
    assert count_functions(link_modules(main, {"library": source}), "library") == 1
    output = run_linked(main, {"library": source}, has_line_numbers=has_line_numbers)
    monkeypatch.setattr(tracebacks, "load_source_map", lambda build_id: run_linked.source_map)
    output = tracebacks.TracebackTranslator().translate_text(output)
    frames = re.findall(r'"moteclaw/library.py", (?:line (\d+), )?in (\S+)', output)
    expected = {"run_all": 13, "Pump.start_motor": 5, "check_speed": 9, "divide_value": 11}
    assert frames == [(str(line) * has_line_numbers, name) for name, line in expected.items()]


def test_line_table_is_read_back_as_it_was_encoded():
    rng = random.Random(1)
    for _ in range(300):
        offset, line, lines = 0, 1, {}
        for _ in range(rng.randrange(1, 6)):
            line += rng.choice((1, 3, 4, 300, 2047, 5000))
            lines[offset] = line
            offset += rng.choice((1, 15, 16, 31, 32, 200))
        table = line_tables._encode_line_table(lines)
        assert line_tables._read_line_table(io.BytesIO(table)) == lines
