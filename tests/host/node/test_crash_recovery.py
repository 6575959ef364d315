"""Recovery from SIGKILL, and concurrent processes."""

import contextlib
import itertools
import json
import random
import subprocess
import sys
import threading
import time
from http.client import HTTPException

import pytest

from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.rules import jobs
from moteclaw_host.sim.servers.telegram_api import BotApiError
from support.node import MOTECLAW
from support.polling import wait_until

JOB_EDITOR_SCRIPT = """
import sys
from moteclaw_host.node.rules import jobs
from moteclaw_host.node.base.profile import Profile
for number in range(40):
    name = f"{sys.argv[1]}{number}"
    jobs.add_job(Profile(), {"name": name, "cron": "0 0 29 2 *", "then": ["notify x"]})
    if number % 2:
        jobs.change_job(Profile(), "remove", name)
"""


@pytest.mark.exhaustive
def test_acknowledged_changes_survive_sigkill_at_random_times(
    configure_node, start_gateway, home_directory
):
    configure_node({"autonomy.max_actions_per_hour": 10**6, "limits.calls_per_hour": 10**6})
    configure_node({"limits.history_bytes": 10**6})
    rng, numbers, answered, token = random.Random(9), itertools.count(), [], None

    def send_requests(gateway_process, session):
        with contextlib.suppress(OSError, HTTPException):
            for number in numbers:
                job = {"action": "add", "message": f"m{number}", "at_seconds": 86_400}
                task = {"action": "add", "task": f"m{number}", "minutes": 9}
                prompt = f"!cron {json.dumps(job)}" if number % 2 else f"!tasks {json.dumps(task)}"
                assert "Error" not in gateway_process.say(prompt, session=session)
                answered.append((session, number))

    for _ in range(6):
        gateway_process = start_gateway("-o", "tasks.interval_minutes=0")
        gateway_process.token = token = token or gateway_process.pair().token
        client_threads = [
            threading.Thread(target=send_requests, args=(gateway_process, name)) for name in "abc"
        ]
        for thread in client_threads:
            thread.start()
        wait_until(lambda before=len(answered): len(answered) > before)  # noqa: B008
        time.sleep(rng.uniform(0, 0.3))
        gateway_process.stop(9)
        for thread in client_threads:
            thread.join()
    assert not list(home_directory.rglob("*.kept"))
    stored = [job["name"][4:] for job in jobs.list_jobs(Profile())]
    stored += [line[2:] for line in (home_directory / "workspace/tasks.md").read_text().split()]
    chats = {
        path.stem[-1]: path.read_text()
        for path in home_directory.glob("state/conversations/*.json")
    }
    assert all(f"m{number}" in stored and f'm{number}\\"' in chats[s] for s, number in answered)
    assert all(any(f'{name}\\"' in chat for chat in chats.values()) for name in stored)


def test_concurrent_job_edits_from_several_processes_are_all_kept(start_gateway, run_cli):
    gateway_process = start_gateway()
    for number in range(12):  # the gateway removes each as it runs
        due = int(time.time()) + 1 + number % 2
        jobs.add_job(
            Profile(), {"name": f"once{number}", "at": due, "then": [f"notify n{number}."]}
        )
    editors = [subprocess.Popen([sys.executable, "-c", JOB_EDITOR_SCRIPT, name]) for name in "ab"]
    assert (
        run_cli("cron", "add", "-n", "c", "-m", "from the shell", "-d", "--in", "1").returncode == 0
    )
    assert [editor.wait() for editor in editors] == [0, 0]
    expected = {f"job {name}{number}" for name in "ab" for number in range(0, 40, 2)}
    wait_until(lambda: {job["name"] for job in jobs.list_jobs(Profile())} == expected)
    texts = [f"n{number}." for number in range(12)] + ["from the shell"]
    wait_until(lambda: all(text in "".join(gateway_process.output) for text in texts))
    assert all("".join(gateway_process.output).count(text) == 1 for text in texts)


def test_queued_messages_survive_an_outage_and_sigkill(telegram, start_gateway, home_directory):
    telegram.injected_errors["sendMessage"] = [BotApiError(502, "Bad Gateway")] * 1000
    first = start_gateway()
    for number in range(15):
        jobs.add_job(Profile(), {"in_s": 1, "then": [f"notify r{number}"]})
    telegram.write(1, "hello")
    wait_until(lambda: not jobs.list_jobs(Profile()))
    traffic = home_directory / "state/telegram-traffic.json"
    wait_until(lambda: len(json.loads(traffic.read_text())["waiting"]) == 16)
    first.stop(9)
    telegram.injected_errors.clear()
    start_gateway()
    replies = {telegram.heard().split(" (")[0] for _ in range(16)}
    assert replies == {"Heard: hello", *(f"r{number}" for number in range(15))}


def test_concurrent_processes_in_one_conversation_keep_every_turn(configure_node, home_directory):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    commands = [subprocess.Popen([MOTECLAW, "agent", "-m", f"n{n}"], **quiet) for n in range(4)]
    assert [command.wait() for command in commands] == [0] * 4
    (path,) = home_directory.glob("state/conversations/*.json")
    assert sorted(turn["prompt"] for turn in json.loads(path.read_text())["turns"]) == [
        "n0",
        "n1",
        "n2",
        "n3",
    ]


def test_truncated_state_files_are_quarantined_and_reported(
    telegram, start_gateway, home_directory
):
    first = start_gateway().pair()
    telegram.write(1, "hello")
    telegram.heard()
    first.stop()
    names = ("conversations/telegram%3A1.json", "usage.json", "tokens.json")
    names += ("telegram-traffic.json",)
    halves = {}
    for path in (home_directory / "state" / name for name in names):
        halves[path] = path.read_bytes()[: path.stat().st_size // 2]
        path.write_bytes(halves[path])
    start_gateway()
    telegram.write(1, "again")
    replies = "\n".join(telegram.heard() for _ in range(len(names) + 1))
    assert "Heard: again" in replies
    for path, half in halves.items():
        (quarantine_path,) = path.parent.glob(f"{path.name}*.kept")
        assert quarantine_path.read_bytes() == half and quarantine_path.name in replies


def test_call_interrupted_by_sigkill_is_recorded_as_uncertain(
    configure_node, start_gateway, model, home_directory
):
    configure_node(
        model.get_settings("anthropic") | {"autonomy.level": "full", "telegram.token": None}
    )
    first = start_gateway().pair()
    with pytest.raises(OSError):
        started = home_directory / "workspace/started"
        threading.Thread(target=lambda: (wait_until(started.exists), first.process.kill())).start()
        first.say('!exec {"command": "touch started; sleep 2"}')
    second = start_gateway()
    second.token = first.token
    second.say("what happened?")
    assert "may have had its effect" in model.exchanges[-1].get_texts("tool")[0]
