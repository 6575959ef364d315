"""The `exec` tool."""

import asyncio
import os

import psutil
import pytest

from moteclaw import Fault
from moteclaw_host.node.workspace import processes
from support.polling import async_wait_until, wait_until
from support.tool_harness import ToolHarness

API_KEY = "sk-proj-0123456789abcdef"


async def test_exec_reports_output_and_exit_code_in_working_dir(sandbox_settings):
    harness = ToolHarness(sandbox_settings)
    harness.create_file("a/b", "")
    assert await harness("exec", command="ls", working_dir="a") == "b"
    assert await harness("exec", command="cat") == "[exit code 0, no output]"
    failed = await harness("exec", command="echo é; echo oh >&2; exit 3")
    assert failed == "é\n[stderr]\noh\n[exit code 3]"
    assert "outside the workspace" in await harness("exec", command="ls", working_dir="..")


async def test_long_output_is_truncated_and_unbounded_output_is_killed(sandbox_settings):
    harness = ToolHarness(sandbox_settings | {"exec.max_output_bytes": 200})
    text = await harness("exec", command="seq 100000")
    assert text.startswith("1\n2\n") and text.endswith("\n100000") and len(text) < 240
    assert (await harness("exec", command="yes")).endswith("bytes of output]")


@pytest.mark.parametrize("ending", ["exit", "limit", "cancel"])
async def test_child_processes_end_with_command(sandbox_settings, ending):
    harness = ToolHarness(sandbox_settings | {"exec.timeout_s": 1 if ending == "limit" else 60})
    os.mkfifo(harness.workspace / "alive")
    alive = os.open(harness.workspace / "alive", os.O_RDONLY | os.O_NONBLOCK)
    command = "exec 3>alive; sleep 99 & echo up; touch up" + "; wait" * (ending != "exit")
    call = asyncio.create_task(harness("exec", command=command))
    if ending == "cancel":
        await async_wait_until(lambda: (harness.workspace / "up").exists())
        call.cancel()
        await asyncio.wait([call])
    else:
        assert await call == "up" + "\n[stopped at the limit of 1 s]" * (ending == "limit")
    os.set_blocking(alive, True)
    assert await asyncio.wait_for(asyncio.to_thread(os.read, alive, 1), 20) == b""  # no writer left
    os.close(alive)


async def test_cancel_during_launch_kills_child_processes(sandbox_settings):
    harness = ToolHarness(sandbox_settings)
    os.mkfifo(harness.workspace / "alive")
    alive = os.open(harness.workspace / "alive", os.O_RDONLY | os.O_NONBLOCK)
    argv = ["/bin/sh", "-c", "exec 3>alive; sleep 9 & touch up; wait"]
    job = processes.CommandJob(harness.profile, argv, harness.workspace, 60, 100, True)
    call, children = asyncio.create_task(job.run()), psutil.Process().children
    before = set(children())
    while not set(children()) - before:
        await asyncio.sleep(0)
    wait_until(
        lambda: (harness.workspace / "up").exists()
    )  # the loop must not finish the launch meanwhile
    call.cancel()
    await asyncio.wait([call], timeout=5)
    os.set_blocking(alive, True)
    assert await asyncio.wait_for(asyncio.to_thread(os.read, alive, 1), 2) == b""
    os.close(alive)


async def test_commands_run_concurrently(sandbox_settings):
    harness = ToolHarness(sandbox_settings)
    command = "touch {}; until [ $(ls | wc -l) = 12 ]; do sleep 0.1; done; echo met"
    results = await asyncio.gather(*(harness("exec", command=command.format(n)) for n in range(12)))
    assert results == ["met"] * 12


async def test_command_environment_has_no_secrets(sandbox_settings, home_directory, monkeypatch):
    (home_directory / ".env").write_text("PASSED=along\n")
    for name in ("OPENAI_API_KEY", "ODD_NAME"):
        monkeypatch.setenv(name, API_KEY)
    monkeypatch.setenv("HTTPS_PROXY", "http://me:hunter2@localhost:1")
    harness = ToolHarness(sandbox_settings | {"exec.pass_env": "PASSED"})
    text = await harness("exec", command="env")
    assert "PASSED=along" in text
    assert not any(word in text for word in ("KEY", "ODD_NAME", "hunter2", "MOTECLAW"))
    assert await harness("exec", command=f"echo {API_KEY}") == "[secret]"


async def test_approval_applies_to_exact_command(sandbox_settings):
    harness = ToolHarness(sandbox_settings, answers=["no", "once", "always"])
    results = [await harness("exec", command="echo x >> log; wc -l < log") for _ in range(4)]
    assert results == ["Error: The owner said no.", "1", "2", "3"]
    assert harness.questions == ["Run this command?\necho x >> log; wc -l < log"] * 3
    assert "said no" in await harness("exec", command="echo x >> log; wc -l < log; true")
    with pytest.raises(Fault, match="nobody to ask"):
        await processes.prepare_command(harness.profile, "true")


async def test_always_approval_is_invalidated_by_script_change():
    harness, command = ToolHarness(answers=["always"]), "cd bin && sh go.sh < ../data"
    harness.create_file("bin/go.sh", "cat")
    for text in "ab":
        harness.create_file("data", text)
        assert await harness("exec", command=command) == text
    assert harness.questions == [f"Run this command?\n{command}\n\nbin/go.sh:\ncat"]
    harness.create_file("bin/go.sh", "touch ran")
    assert "said no" in await harness("exec", command=command)
