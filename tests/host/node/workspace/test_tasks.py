"""Parsing and editing tasks.md."""

import random

import pytest

from moteclaw import Fault
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.workspace import tasks


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("30-check", ("check", 30, True)),
        ("# 30-check", ("check", 30, False)),
        ("- [ ] 30-check", ("check", 30, True)),
        ("1. [ ] 5 - go  \r", ("go", 5, True)),
        ("  * [X] 30-check", ("check", 30, False)),
        ("- [ ] Update README", ("Update README", 0, True)),
        ("+ [] 2026-02-15 pay rent", ("2026-02-15 pay rent", 0, True)),
        ("- [ ] 2-3 sentences on basil", ("2-3 sentences on basil", 0, True)),
        ("-\xa0[\xa0] Pasted", ("Pasted", 0, True)),
        ("- [ ] Two\xa0 words", ("Two words", 0, True)),
        ("- [x] Done", ("Done", 0, False)),
        *[(line, None) for line in ("- 30-check", "0-x", "2026-02-15 did x", "## Tasks", "- [ ]")],
        ("- [x](https://example.test) is a link", None),
        ("```\n30-example\n```", None),
        ("<!--\n- [ ] example\n-->", None),
    ],
)
def test_parse_tasks_accepts_checkbox_and_interval_syntax(line, expected):
    assert [task[:3] for task in tasks.parse_tasks(line.split("\n"))] == (
        [expected] if expected else []
    )


def test_task_edits_preserve_other_lines():
    profile, rng, expected = Profile(), random.Random(1), {}
    path = profile.workspace / "tasks.md"
    path.write_bytes("\ufeff# Mine\r\n\r\nSome prose, é.\r\n```\r\n5-not this\r\n```\r\n".encode())
    for number in range(150):
        text, action = f"task {rng.randrange(8)}.", rng.choice(["remove", "flip", "time"])
        if text not in expected:
            expected[text] = tasks.add_task(profile, text, rng.choice([0, 30]))[1:3]
        elif action == "remove":
            del expected[tasks.remove_task(profile, text.upper()).text]
        else:
            change = {"enabled": not expected[text][1]} if action == "flip" else {"minutes": number}
            expected[text] = tasks.update_task(profile, text[4:], **change)[1:3]
        assert {task.text: task[1:3] for task in tasks.read_tasks(profile)} == expected
    data = path.read_bytes()
    assert data.startswith(
        "\ufeff# Mine\r\n\r\nSome prose, é.\r\n```\r\n5-not this\r\n```\r\n".encode()
    )
    assert data.count(b"\n") == data.count(b"\r\n")
    with pytest.raises(Fault, match="Several"):
        tasks.remove_task(profile, "task")


def test_symlinked_tasks_file_is_followed_or_rejected_never_replaced(tmp_path):
    (real := tmp_path / "notes/tasks.md").parent.mkdir()
    real.write_text("30-old\n")
    (Profile().workspace / "tasks.md").symlink_to(real)
    with pytest.raises(Fault, match=r"files\.roots"):
        tasks.add_task(Profile(), "new")
    tasks.add_task(Profile(overrides={"files.roots": [str(real.parent)]}), "new")
    assert real.read_text() == "30-old\n- [ ] new\n"
