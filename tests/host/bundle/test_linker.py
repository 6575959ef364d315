"""Links small programs with the real loader, and runs them on MicroPython."""

import ast
import re
import subprocess
from pathlib import Path

import pytest

from moteclaw import Fault
from moteclaw_host.bundle import image, tracebacks
from moteclaw_host.bundle.compiler import compile_source
from moteclaw_host.bundle.linker.interning import (
    compile_with_interning,
    compile_with_string_objects,
)
from moteclaw_host.bundle.linker.unrolling import unroll_comprehensions
from moteclaw_host.common import conda
from support.linked_program import link_modules

COUNTED_MODULE = """
    print("load")
    def get_one(): return 1
    def get_two(): return 2
"""
TWO_USES = """
    from moteclaw.counted import get_one, get_two
    def add_both(): return get_one() + get_two()
"""
CALL_TWICE = "from moteclaw.user import add_both\nprint(add_both(), add_both())"


@pytest.mark.parametrize(
    ("layout_fields", "load_count"),
    [
        ({}, 4),
        ({"function_holds": {"user:add_both": ["counted"]}}, 2),
        ({"function_pins": {"user:add_both": ["counted"]}}, 2),
        ({"holds": {"user": ["counted"]}}, 2),
        ({"segments": {"user": ["counted"]}}, 2),
        ({"retention": {"persistent": ["counted"]}}, 1),
        ({"resident": ["counted"]}, 1),
        ({"staged": ["user"]}, 4),
    ],
)
def test_layout_decides_how_often_a_module_is_loaded(run_linked, layout_fields, load_count):
    modules = {"counted": COUNTED_MODULE, "user": TWO_USES}
    assert run_linked(CALL_TWICE, modules, **layout_fields) == "load\n" * load_count + "3 3\n"


@pytest.mark.parametrize(("heap_kb", "load_count"), [(64, 4), (200, 1)])
def test_cached_segment_stays_only_with_spare_heap(run_linked, heap_kb, load_count):
    main = "from moteclaw.runtime import system\nsystem.collect_garbage()\n" + CALL_TWICE
    modules = {"counted": COUNTED_MODULE, "user": TWO_USES}
    output = run_linked(main, modules, heap_kb, retention={"cached": ["counted"]})
    assert output.count("load") == load_count


@pytest.mark.parametrize(("retention", "load_count"), [("transient", 2), ("persistent", 1)])
def test_pinned_segment_stays_until_its_outermost_pin_ends(run_linked, retention, load_count):
    source = """
        from moteclaw.counted import get_one
        def run_inner(): return get_one()
        def run_outer(): return run_inner() + get_one()
    """
    main = "from moteclaw.user import run_outer\nprint(run_outer(), run_outer())"
    output = run_linked(
        main,
        {"counted": COUNTED_MODULE, "user": source},
        retention={retention: ["counted"]},
        function_pins={"user:run_inner": ["counted"], "user:run_outer": ["counted"]},
    )
    assert output == "load\n" * load_count + "2 2\n"


def test_function_passed_as_a_value_is_loaded_only_when_called(run_linked):
    main = """
        from moteclaw.counted import get_one
        from moteclaw.runtime import partial
        callbacks = [get_one, partial(get_one)]
        print("equal", callbacks[0] == callbacks[1])
        print(callbacks[0]())
    """
    assert run_linked(main, {"counted": COUNTED_MODULE}) == "equal True\nload\n1\n"


def test_split_function_takes_its_private_helpers_along():
    source = """
        def _helper(): return 1000001
        def _shared(): return 1000002
        def hot(): return _shared()
        def cold(): return _helper() + _shared()
    """
    main = "from moteclaw.split import hot, cold\nhot(), cold()"
    program = link_modules(main, {"split": source}, segments={"split:cold": []})
    sources = {segment.name: segment.source for segment in program.segments}
    assert "1000001" in sources["split:cold"]
    assert "1000001" not in sources["split"]
    assert "1000002" in sources["split"]


def test_stage_is_retried_once_after_memory_error(run_linked):
    modules = {
        "stage": """
            def fail_first(attempts):
                attempts.append(1)
                if len(attempts) == 1:
                    raise MemoryError
                return len(attempts)
        """,
        "user": "from moteclaw.stage import fail_first\ndef run_stages(): return fail_first([])",
    }
    main = "from moteclaw.user import run_stages\nprint(run_stages())"
    assert run_linked(main, modules, staged=["user"]) == "2\n"


@pytest.mark.parametrize("has_line_numbers", [True, False])
def test_mangled_program_behaves_as_its_source(run_linked, has_line_numbers):
    modules = {
        "base": """
            LIMIT, LABEL = 7, "a label with spaces"
            class Base:
                shared_value = LIMIT
                doubled_value = shared_value * 2
                def get_own(self):
                    self._kept = 1
                    return self._kept
        """,
        "child": """
            from moteclaw import base
            class Child(base.Base):
                def get_both(self, first_value, *, keyword_value):
                    self._own = keyword_value
                    def add_up(LIMIT):
                        nonlocal first_value
                        first_value += LIMIT
                    add_up(base.LIMIT)
                    text = f"Café {{{first_value:.1f}}} and {base.LABEL!r}"
                    return self.get_own(), self._own, getattr(self, "doubled_value"), text
        """,
    }
    main = "from moteclaw.child import Child\nprint(*Child().get_both(1, keyword_value=2))"
    assert (
        run_linked(main, modules, has_line_numbers=has_line_numbers)
        == "1 2 14 Café {8.0} and 'a label with spaces'\n"
    )


def test_class_attribute_does_not_hide_a_global_in_the_class_body(run_linked):
    source = """
        default_speeds = [1]
        class Pump:
            min_speed = 2
            all_speeds = default_speeds
    """
    main = "from moteclaw.pump import Pump\nprint(Pump.all_speeds)"
    assert run_linked(main, {"pump": source}) == "[1]\n"


def test_same_name_in_joined_modules_keeps_both_meanings(run_linked):
    modules = {"first": "def get_value(): return 1", "second": "def get_value(): return 2"}
    main = "from moteclaw import first, second\nprint(first.get_value(), second.get_value())"
    assert run_linked(main, modules, segments={"first": ["second"]}) == "1 2\n"


@pytest.mark.parametrize(("has_line_numbers", "line_text"), [(True, "line 5, "), (False, "")])
def test_source_map_restores_location_and_attribute(
    run_linked, monkeypatch, has_line_numbers, line_text
):
    source = """
        class Pump:
            def start_motor(self):
                values = [value for value in (1, 2)]
                return self.motor_speed
            def stop_motor(self):
                self.motor_speed = 0
    """
    main = "from moteclaw.pump import Pump\nPump().start_motor()\nPump().motor_speed"
    output = run_linked(main, {"pump": source}, has_line_numbers=has_line_numbers)
    monkeypatch.setattr(tracebacks, "load_source_map", lambda build_id: run_linked.source_map)
    output = tracebacks.TracebackTranslator().translate_text(output)
    assert f'File "moteclaw/pump.py", {line_text}in Pump.start_motor\n' in output
    assert "'motor_speed'" in output


def test_unrelated_classes_share_attribute_names_but_keep_their_values(run_linked):
    modules = {
        "pump": "class Pump:\n    flow_rate = 1",
        "valve": "class Valve:\n    open_ratio = 2\n    stored_value = 0",
        "dosing": "from moteclaw.pump import Pump\nclass DosingPump(Pump):\n    dose_ml = 3",
        "user": "def store_value(target): target.stored_value = 4",
    }
    main = """
        from moteclaw import dosing, user, valve
        pump = dosing.DosingPump()
        user.store_value(pump)
        print(pump.flow_rate, pump.dose_ml, pump.stored_value, valve.Valve().stored_value)
    """
    assert run_linked(main, modules) == "1 3 4 0\n"
    names = run_linked.source_map.attribute_names
    assert names["moteclaw/valve.py"].keys() & {
        *names["moteclaw/pump.py"],
        *names["moteclaw/dosing.py"],
    }


@pytest.mark.parametrize(
    ("source", "layout_fields", "message"),
    [
        ("from moteclaw.errors import Missing", {}, "moteclaw.errors.Missing"),
        ("def run(): pass", {"resident": ["misspelled"]}, "misspelled"),
        ("def run(): pass", {"segments": {"user:misspelled": []}}, "user:misspelled"),
        ("count = 0\ndef run():\n    global count\n    count = 1", {}, "global count"),
        ("def run():\n    class Pump: pass", {}, "user.py:2 defines class Pump inside a function"),
    ],
)
def test_inconsistent_source_or_layout_fails_the_link(source, layout_fields, message):
    with pytest.raises(Fault, match=message):
        link_modules("from moteclaw import user\nuser.run()", {"user": source}, **layout_fields)


PUMP_MODULE = """
    class Device:
        def describe(self): return "device"
    class Pump(Device):
        def describe(self): return super().describe() + " pump"
    class Meter:
        def __init__(self, start_count): self.total_count = start_count
        def add_count(self, count):
            self.total_count += count
            return self.total_count
"""


@pytest.mark.parametrize(
    ("method", "has_stub"),
    [("Meter.__init__", False), ("Meter.add_count", False), ("Pump.describe", True)],
)
def test_method_in_another_segment_behaves_as_its_source(run_linked, method, has_stub):
    main = """
        from moteclaw.pumps import Meter, Pump
        from moteclaw.runtime import partial
        meter, _ = Meter(1), partial
        add = meter.add_count
        print(meter.add_count(2), add(4), meter.add_count(count=8), Pump().describe())
    """
    layout = {"resident": ["pumps"], "segments": {f"pumps:{method}": []}}
    assert run_linked(main, {"pumps": PUMP_MODULE}, **layout) == "3 7 15 device pump\n"
    resident, detached = link_modules(main, {"pumps": PUMP_MODULE}, **layout).segments
    assert detached.name == f"pumps:{method}" and detached.source.count("def ") == 1
    baseline = link_modules(main, {"pumps": PUMP_MODULE}, resident=["pumps"]).segments[0]
    assert baseline.source.count("def ") - resident.source.count("def ") == (not has_stub)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("async def run(lock):\n async with lock: pass", "whose exit allocates"),
        ("try: import esp32\nexcept ImportError: pass\ndef run(): pass", "conditional import"),
    ],
)
def test_construct_that_fails_on_a_board_fails_the_link(source, message):
    with pytest.raises(Fault, match=message):
        link_modules("from moteclaw import user\nuser.run()", {"user": source})


def test_short_strings_outside_the_selection_are_not_interned(tmp_path):
    source = "def get_words(): return ['shared', 'rare_word', 'ключ', ('rare_word', 1)]"
    code = compile_with_string_objects(
        source, frozenset({"shared"}), lambda text: compile_source(text, "words")
    )
    (tmp_path / "words.mpy").write_bytes(code)
    program = (
        "import words; first, second = words.get_words(), 'sha RED'.lower().replace(' ', '');"
        "print(first[0] is second, first[1] is 'RARE_WORD'.lower(), *first[1:3], first[3][0])"
    )
    output = subprocess.check_output([conda.find_micropython()[0], "-c", program], cwd=tmp_path)
    assert output.decode() == "True False rare_word ключ rare_word\n"


@pytest.mark.exhaustive
def test_no_attribute_in_the_user_docs_is_mangled():
    paths = [Path("README.md"), *Path("docs").glob("*.md"), *Path("examples").rglob("*.py")]
    texts = [path.read_text() for path in paths if path.name != "architecture.md"]
    documented_names = {name for text in texts for name in re.findall(r"[\w`)]\.(\w+)", text)}
    assert "ask_blocking" in documented_names
    names_by_path = image.link_core(is_linux=True).attribute_names
    assert not documented_names & {name for it in names_by_path.values() for name in it.values()}


@pytest.mark.parametrize(
    ("body", "is_unrolled"),
    [
        ("x = 9; y = tuple([x * 2 for x in items if x if x < 3]); return x, y", True),
        ("return [(b, a) for a, (b, _) in zip(items, ('xy', 'zw'))]", True),
        ("items = [x for x in items if x]; return [x + 1 for x in items]", True),
        ("for x in [y for y in items]: items += [z for z in (x, x)]\n return items", True),
        ("if not items: return 0\n elif any([x > 9 // len(items) for x in items]): return 1", True),
        ("return items.append(7), [x for x in items]", False),
        ("return items and [items[0] for _ in 'ab']", False),
        ("return 0 if not items else [items[0] for _ in 'ab']", False),
        ("while [x for x in items]: items.pop()", False),
        ("return [[x for x in (x, x + 1)] for x in items]", False),
    ],
)
def test_comprehension_is_unrolled_only_if_the_result_is_the_same(body, is_unrolled):
    def call_function(source, items):
        exec(source, namespace := {})
        return namespace["function"](items[:])

    source = "def function(items):\n " + body
    unroll_comprehensions((tree := ast.parse(source)).body)
    assert ("ListComp" not in ast.dump(tree)) == is_unrolled
    for items in ([], [0, 1, 2, 3]):
        assert call_function(ast.unparse(tree), items) == call_function(source, items)


def test_long_strings_are_interned_and_unchanged(tmp_path):
    source = "print('limits.text_bytes', 'température élevée', ('a', 'kept in a tuple'))"
    source += "; print('limits.text_bytes' is 'limits.' + 'text_bytes'.lower())"
    code = compile_with_interning(source, lambda text: compile_source(text, "words"))
    (tmp_path / "words.mpy").write_bytes(code)
    output = subprocess.check_output([conda.find_micropython()[0], "-m", "words"], cwd=tmp_path)
    expected = "limits.text_bytes température élevée ('a', 'kept in a tuple')\nTrue\n"
    assert output.decode() == expected


def test_fields_of_a_named_tuple_are_mangled(run_linked):
    source = """
        from collections import namedtuple
        Reading = namedtuple("Reading", "raw_value unit taken_at")
        Limit = namedtuple("Limit", ("taken_at", "max_value"))
    """
    main = """
        from moteclaw.records import Limit, Reading
        reading, limit = Reading(1, "%", 2), Limit(3, max_value=4)
        print(reading.raw_value, reading.unit, reading.taken_at, limit.taken_at, limit.max_value)
    """
    assert run_linked(main, {"records": source}) == "1 % 2 3 4\n"
    linked_source = link_modules(main, {"records": source}).segments[1].source
    assert not re.search("Reading|raw_value|taken_at", linked_source)


@pytest.mark.parametrize(
    ("layout_fields", "expected"),
    [
        ({}, "False"),
        ({"interned_strings": ["words"]}, "True"),
        ({"retention": {"persistent": ["words"]}}, "True"),
    ],
)
def test_lasting_strings_are_interned_only_once_they_load(run_linked, layout_fields, expected):
    main = """
        from moteclaw.words import get_word
        def is_interned(): return "RARE_WORD".lower() is "RARE_WORD".lower()
        print(is_interned())
        get_word()
        print(is_interned())
    """
    modules = {"words": "def get_word(): return 'rare_word'"}
    assert run_linked(main, modules, **layout_fields).split() == ["False", expected]


@pytest.mark.parametrize(("optional", "expected"), [([], "True\n"), (["words"], "False\n")])
def test_names_are_interned_at_start_up_unless_optional(run_linked, optional, expected):
    main = """
        from moteclaw.words import get_word
        print("RARE".lower() is "RARE".lower() or not __name__ and get_word(None))
    """
    modules = {"words": "def get_word(record): return record.rare"}
    assert run_linked(main, modules, optional=optional) == expected


def test_defaults_move_to_a_shared_base_and_keep_their_values(run_linked):
    modules = {
        "pump": """
            class Pump:
                run_count = stop_count = 0
                flow_rate, last_error = 5, None
                spare_count = 0
                total_count = spare_count
            class DosingPump(Pump):
                flow_rate = 0
                dose_count = 0
        """,
        "valve": "class Valve:\n    open_count = shut_count = leak_count = 0\n    is_open = False",
        "alarm": "class AlarmError(Exception):\n    alarm_count = 0",
        "pump_user": """
            from moteclaw.pump import DosingPump, Pump
            def print_pumps():
                pump = DosingPump()
                pump.run_count += 1
                print(pump.run_count, pump.stop_count, pump.flow_rate, pump.dose_count, end=" ")
                print(Pump().run_count, Pump.flow_rate, pump.last_error, pump.total_count)
        """,
    }
    main = """
        from moteclaw import alarm, pump_user, valve
        pump_user.print_pumps()
        print(valve.Valve().open_count, valve.Valve.is_open, alarm.AlarmError().alarm_count)
    """
    layout = {"resident": ["pump", "valve", "alarm"]}
    assert run_linked(main, modules, **layout) == "1 0 0 0 0 5 None 0\n0 False 0\n"
    classes = ast.parse(link_modules(main, modules, **layout).segments[0].source).body
    (valve,) = [
        it for it in classes if isinstance(it, ast.ClassDef) and "= False" in ast.unparse(it)
    ]
    assert "= 0" not in ast.unparse(valve)
