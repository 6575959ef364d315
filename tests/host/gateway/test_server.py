"""The gateway as a process, and its HTTP API."""

import asyncio
import contextlib
import resource
import socket
import subprocess
import sys
import threading
import tracemalloc
from urllib.parse import urlsplit

from moteclaw import __version__
from moteclaw.net.socket_cpython import Network
from moteclaw_host.gateway import server
from moteclaw_host.sim.scripted import Error, Reply
from moteclaw_host.sim.servers.telegram_api import FakeTelegramServer
from support.polling import wait_until
from support.servers.website import FakeWebsite
from support.sysfs import write_hardware_file

AUTHENTICATED_ROUTES = (
    "POST /webhook", "GET /timer/status", "POST /timer/tick", "POST /timer/enable",
    "POST /timer/disable", "POST /timer/config", "GET /api/system/metrics",
)  # fmt: skip


def test_token_is_required_persists_and_can_be_revoked(
    start_gateway, run_cli, home_directory, model
):
    first = start_gateway()
    status, health = first.request("GET", "/health")
    assert (status, health["status"], health["version"]) == (200, "ok", __version__)
    assert first.request("GET", "/webhook") == (404, {"error": "not found"})
    for route in AUTHENTICATED_ROUTES:
        for bearer in ("", "Bearer", "Bearer " + "0" * 64):
            assert first.request(*route.split(), Authorization=bearer)[0] == 401
    assert first.request("POST", "/pair") == (401, {"error": "invalid pairing code"})
    first.pair()
    assert first.request("POST", "/pair", X_Pairing_Code=first.pairing_code)[0] == 401
    assert first.say("one") == "Heard: one" and first.stop() == 0
    files = b"".join(path.read_bytes() for path in home_directory.rglob("*") if path.is_file())
    assert len(first.token) == 64 and first.token.encode() not in files
    assert first.pairing_code.encode() not in files

    second = start_gateway()
    second.token = first.token
    second.say("two")
    assert model.exchanges[-1].get_texts("user") == ["one", "two"]
    assert (
        run_cli("gateway", "revoke", run_cli("gateway", "tokens").stdout.split()[0]).returncode == 0
    )
    assert second.request("POST", "/webhook", {"message": "x"}) == (401, {"error": "unauthorized"})
    for _ in range(5):
        assert second.request("POST", "/pair", X_Pairing_Code="wrong")[0] == 401
    assert second.request("POST", "/pair", X_Pairing_Code=second.pairing_code)[0] == 429
    second.pairing_code = run_cli("gateway", "pair").stdout.strip().lower()
    second.pair().say("three")
    assert model.exchanges[-1].get_texts("user") == ["three"]


def test_webhook_returns_errors_for_bad_input_and_model_failure(start_gateway, model):
    gateway_process = start_gateway().pair()
    for body in (b"", b"{", b"\xff", b"[" * 100_000, [], {"message": 1}, {"message": " "}):
        assert gateway_process.request("POST", "/webhook", body) == (
            400,
            {"error": "missing 'message' field"},
        )
    for extra_fields in ({"session": "../x"}, {"session": ":readers"}, {"agent": "nobody"}):
        assert (
            gateway_process.request("POST", "/webhook", {"message": "x"} | extra_fields)[0] == 400
        )
    assert gateway_process.request("POST", "/webhook", {"message": "x" * 600_000})[0] == 413
    assert gateway_process.say("lone \ud83c 🌱") == "Heard: lone ? 🌱"
    assert "nobody to ask" in gateway_process.say('!exec {"command": "ls"}')
    model.script = lambda exchange: Error(402, "no credit")
    status, body = gateway_process.request("POST", "/webhook", {"message": "x"})
    assert status == 502 and "out of credit" in body["error"] and body["error"] in body["response"]


def test_timer_and_metrics_routes_report_scheduler_state(start_gateway, model, home_directory):
    gateway_process, release = start_gateway().pair(), threading.Event()
    assert gateway_process.request("POST", "/timer/disable") == (
        200,
        {"ok": True, "enabled": False},
    )
    assert gateway_process.request("POST", "/timer/config", {"minutes": True})[0] == 400
    assert (
        gateway_process.request("POST", "/timer/config", {"minutes": 7})[1]["interval_minutes"] == 7
    )
    (home_directory / "workspace/tasks.md").write_text("30-look\n# 5-off\n")
    model.script, ticks = lambda exchange: release.wait(60) and Reply("Fine."), []
    ticker = threading.Thread(
        target=lambda: ticks.append(gateway_process.request("POST", "/timer/tick"))
    )
    ticker.start()
    wait_until(lambda: model.exchanges)
    assert gateway_process.request("POST", "/timer/tick")[0] == 409
    release.set()
    ticker.join()
    tick = ticks[0][1]["tick"]
    assert tick["ran"] and tick["result_text"] == "Fine." and tick["due_tasks"][0]["task"] == "look"
    assert tick["summary"] == {"total": 2, "enabled": 1, "due": 1}
    assert not gateway_process.request("POST", "/timer/tick")[1]["tick"]["ran"]
    status = gateway_process.request("GET", "/timer/status")[1]
    assert (status["enabled"], status["interval_minutes"], status["mode"]) == (False, 7, "single")
    metrics = gateway_process.request("GET", "/api/system/metrics")[1]
    assert metrics["memory"]["total_bytes"] and metrics["bots"]["active"][0]["total_tokens_24h"]


def test_idle_connections_block_neither_limit_nor_owner(start_gateway, home_directory, tmp_path):
    (pump_path := tmp_path / "pump").write_text("0")
    pump = {"name": "pump", "kind": "switch", "path": str(pump_path), "max_on_s": 2}
    write_hardware_file(home_directory, devices=[pump])
    gateway_process = start_gateway()
    resource.prlimit(gateway_process.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    assert "pump: on" in gateway_process.pair().say("/set pump on")
    address = "127.0.0.1", int(gateway_process.origin.rpartition(":")[2])
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection(address))
        wait_until(lambda: pump_path.read_text() == "0", timeout_s=10)
        assert "pump: off" in gateway_process.say("/read")


def test_start_fails_on_public_address_used_port_or_second_instance(start_gateway, run_cli):
    assert "allow_public_bind" in run_cli("gateway", "--host", "0.0.0.0", timeout=60).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in run_cli("gateway", "-p", str(taken.getsockname()[1]), timeout=60).stderr
    assert start_gateway("--host", "localhost").origin.startswith("http://127.0.0.1:")
    assert "already" in run_cli("gateway", "-p", "0", timeout=60).stderr


def test_gateway_runs_all_profiles_or_only_those_named(
    telegram, configure_node, start_gateway, model, run_cli
):
    with FakeTelegramServer(model.authority) as other_bot:
        other_bot.token = "654321:other"
        configure_node(
            other_bot.get_settings(2) | {"persona.name": "Fern", "model": "small"}, "fern"
        )
        both = start_gateway().pair()
        other_bot.write(2, '!write_file {"path": "a", "content": "x"}')
        other_bot.heard()
        assert "Fern" in model.exchanges[0].system and model.exchanges[0].body["model"] == "small"
        telegram.write(1, '!read_file {"path": "a"}')
        assert "Error" in telegram.heard()
        assert "Error" not in both.say('!read_file {"path": "a"}', agent="fern")
        assert both.request("POST", "/timer/tick")[1]["target_count"] == 2
        both.stop()
        assert start_gateway("--agent", "fern").output[0].endswith(" for fern\n")
    configure_node({"telegram.token": telegram.token}, "fern")
    assert "one telegram.token" in run_cli("gateway", timeout=60).stderr


def test_sigterm_stops_the_turn_and_notifies_the_chat(telegram, start_gateway, model):
    model.script = lambda exchange: Reply("late", delay_s=60)
    first = start_gateway()
    telegram.write(1, "think")
    wait_until(lambda: model.exchanges)
    assert first.stop() == 0 and telegram.heard() == "Stopped."
    start_gateway()
    telegram.write(1, "/time")
    assert "UTC" in telegram.heard() and len(model.exchanges) == 1


def test_gateway_sends_ready_and_watchdog_to_systemd(start_gateway, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(path)
        listener.settimeout(60)
        start_gateway(NOTIFY_SOCKET=path, WATCHDOG_USEC="300000")
        assert [listener.recv(99) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]


def test_installed_unit_has_a_working_exec_stop_post(
    configure_node, run_cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    result = run_cli("gateway", "unit", "--install", settings={"model": "x"})
    assert "will not see MOTECLAW_MODEL" in result.stderr
    unit = tmp_path / "systemd/user/moteclaw.service"
    lines = dict(line.split("=", 1) for line in unit.read_text().splitlines() if "=" in line)
    assert lines["Restart"] == "always"
    subprocess.run(lines["ExecStopPost"], shell=True, check=True)


def test_aiohttp_trusts_the_configured_ca_file(model):
    program = """
import asyncio, sys
from moteclaw_host.common import http_sessions
http_sessions.import_aiohttp(sys.argv[1])
import aiohttp
async def main():
    async with aiohttp.request("POST", sys.argv[2], data=b"") as response:
        print(response.status)
asyncio.run(main())
"""
    command = [sys.executable, "-c", program, model.ca_file, model.origin]
    assert subprocess.check_output(command, text=True) == "404\n"


def test_gateway_pings_its_own_heartbeat_url_not_the_boards(configure_node, start_gateway):
    with FakeWebsite() as site:
        urls = {"heartbeat_url": "board", "gateway.heartbeat_url": "secret-id/"}
        configure_node({key: f"{site.origin}/{path}" for key, path in urls.items()})
        assert "secret-id" not in start_gateway().wait_for_line("heartbeat_url answered 404")
        assert {request[1] for request in site.requests} == {"/secret-id/"}


def test_idle_gateway_imports_no_driver_or_archive_module(start_gateway, telegram):
    gateway = start_gateway(PYTHONPROFILEIMPORTTIME="1")
    gateway.wait_for_line("node.hardware.relay")  # imported after the rules have loaded
    wait_until(lambda: any(method == "getUpdates" for method, _ in telegram.calls))
    names = {line.split("|")[-1].strip() for line in gateway.output}
    assert "moteclaw_host.node.rules.engine" in names
    assert not names & {"moteclaw_host.node.drivers.hardware", "zipfile", "lzma", "aiohttp"}


async def test_tls_connection_allocates_no_block_over_32_kb(bot, monkeypatch):
    protocol = asyncio.sslproto.SSLProtocol
    monkeypatch.setattr(protocol, "max_size", protocol.max_size)  # restored after the test
    server.limit_tls_buffers()
    network, port = Network({"ca_file": bot.ca_file}, {}), urlsplit(bot.origin).port
    tracemalloc.start()
    try:
        with contextlib.closing(await network.connect(True, "127.0.0.1", port)):
            only_tls = [tracemalloc.Filter(True, asyncio.sslproto.__file__)]
            traces = tracemalloc.take_snapshot().filter_traces(only_tls).traces
    finally:
        tracemalloc.stop()
    assert max(trace.size for trace in traces) <= 32 * 1024
