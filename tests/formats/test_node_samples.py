"""The current host code reads a past revision's node files and messages."""

import asyncio
import contextlib
import json
import shutil
import sqlite3
import time

import pytest

from formats import record_node
from formats.record_board import NOTE
from formats.support import read_json, restore_database
from moteclaw.mqtt import authorization, deduplication
from moteclaw_host.fleet import http_reports, mosquitto_config, store
from moteclaw_host.fleet.member_registry import MemberRecord, MemberRegistry
from moteclaw_host.genes import records, replication
from moteclaw_host.genes.readings import ReadingHistory
from moteclaw_host.genes.store import MemoryStore
from moteclaw_host.node.agent import background, untrusted_content
from moteclaw_host.node.agent.task_scheduler import TaskScheduler
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.channels.adapter import IncomingMessage
from moteclaw_host.node.channels.adapters.slack import Slack
from moteclaw_host.node.channels.chat_channel import ChatChannel
from moteclaw_host.node.fleet.outbox import EventOutbox
from moteclaw_host.node.genes import configuration, monitors, prompt_section
from moteclaw_host.node.google.accounts import AccountStore
from moteclaw_host.node.hardware import Hands, relay
from moteclaw_host.node.http import tokens
from moteclaw_host.node.rules import jobs
from moteclaw_host.node.workspace import skills, tasks
from moteclaw_host.sim.scripted import Reply
from support.fleet_server import publish_as_member
from support.node import InProcessNode as RunningNode
from support.polling import wait_until
from support.tool_harness import ToolHarness


@pytest.fixture
def recorded_at(samples, monkeypatch):
    """Freezes `time.time` at the end of the recording."""
    timestamp = read_json(samples / "recording.json")["finished_at"] + 1
    monkeypatch.setattr(time, "time", lambda: timestamp)
    return timestamp


@pytest.fixture
def profile(samples, home_directory, recorded_at, model, monkeypatch):
    """The profile of a home directory that holds the samples. None may be reported as damaged."""
    shutil.copytree(samples / "node", home_directory, dirs_exist_ok=True)
    for path in list(home_directory.rglob("*.sql")):
        restore_database(path, path.with_suffix(""))
    for path in (home_directory / "hardware.json", home_directory / "state/rules/rules.jsonl"):
        recorded_home = f"{record_node.PLACEHOLDER_DIRECTORY}/home".encode()
        path.write_bytes(path.read_bytes().replace(recorded_home, bytes(home_directory)))
    (home_directory / "temp").write_text("21.5")
    (home_directory / "fan").write_text("0")
    for name, value in record_node.encode_environment(model.get_settings()).items():
        monkeypatch.setenv(name, value)
    yield Profile()
    assert list(home_directory.rglob("*.kept")) == []


def test_settings_load(profile):
    expected = record_node.SETTINGS | {"gene.ranges": ("temp ..30",)}
    assert {key: profile.settings[key] for key in expected} == expected


def test_ledger_loads_every_field(profile):
    pool = configuration.create_store(profile).read()
    assert pool.incidents == [record_node.INCIDENT]
    assert pool.history == [record_node.PAST]
    assert pool.promotions == [record_node.PROMOTION]
    assert pool.evidence[record_node.PROMOTION.fingerprint] == record_node.EVIDENCE


def test_ledger_is_rewritten_with_the_same_bytes(profile):
    expected = (path := profile.state_directory / "genes/ledger.json").read_bytes()
    for increment in (1, -1):
        with configuration.create_store(profile).edit() as pool:
            pool.serial += increment
        assert (path.read_bytes() == expected) == (increment < 0)


def test_gene_keeps_its_evidence_and_asset_ids(profile):
    gene_store = configuration.create_store(profile)
    (gene,) = gene_store.read().genes.values()
    (capsule,) = gene_store.read_capsules()
    assert gene.steps == record_node.STRATEGY
    assert gene_store.read().get_evidence(gene).success_count == 8
    assert records.compute_gene_asset_id(gene.record) == gene.record["asset_id"]
    assert records.compute_capsule_asset_id(capsule) == capsule["asset_id"]
    assert records.create_event(capsule) == read_json(profile.workspace / "genes/events.jsonl")


async def test_monitor_loads_and_is_rewritten_with_the_same_bytes(profile):
    expected = (path := profile.state_directory / "genes/monitors.json").read_bytes()
    monitor = monitors.load_monitors(profile)["ups"]
    assert (monitor.command, monitor.every_s, monitor.sensors) == ("echo load=42", 45, ["ups.load"])
    assert (await monitors.run_monitor(profile, "ups", monitor))["ups.load"][0] == 42
    path.unlink()
    await monitors.add_monitor(profile, "ups", monitor.command, monitor.every_s)
    assert path.read_bytes() == expected


def test_sensor_history_loads(profile, recorded_at):
    with contextlib.closing(
        ReadingHistory(profile.state_directory / "genes/readings.sqlite3")
    ) as readings:
        (span,) = readings.query_buckets("probe", recorded_at - 3600, recorded_at)
    assert (span.mean, span.low, span.high) == (21.5, 20, 23)


def test_memory_line_keeps_its_recorded_date(profile):
    expected = (path := profile.state_directory / "genes/notes.json").read_bytes()
    ToolHarness().create_file("memory/MEMORY.md", record_node.MEMORY_LINE)
    prompt_section.collect_signals(profile)
    assert path.read_bytes() == expected


def test_google_accounts_load_and_are_rewritten_with_the_same_bytes(profile):
    accounts = AccountStore(profile)
    assert accounts.gateway_port == 8123
    assert accounts.list_accounts() == [record_node.ACCOUNT]
    assert accounts.get_attempt(record_node.ATTEMPT.person) == record_node.ATTEMPT
    expected = (path := profile.state_directory / "google.json").read_bytes()
    path.unlink()
    record_node.write_google_file(profile)
    assert path.read_bytes() == expected


def read_node_records(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return dict(database.execute("SELECT id, record FROM nodes"))


async def test_fleet_nodes_load_and_are_rewritten_with_the_same_bytes(profile, monkeypatch):
    expected = read_node_records(path := profile.state_directory / store.DATABASE_FILENAME)
    with contextlib.closing(store.FleetStore(path)) as database:
        member_registry = MemberRegistry(database, profile.settings)
        for node_id, text in expected.items():
            record = json.loads(text)
            assert member_registry.nodes[node_id] == MemberRecord(
                id=record["id"],
                transport=record["via"],
                name=record["name"],
                last_seen_at=record["seen"],
                state=record["state"],
                is_silence_reported=record["missed"],
                kind=record["kind"],
                version=record["version"],
                role=record["role"],
                every_s=record["every_s"],
                heartbeat_at=record["beat_at"],
                error_message=record["trouble"],
                facts=record["facts"],
                devices=record["devices"],
                values=record["values"],
                device_errors=record["problems"],
                automations=record["routines"],
                fired_at=record["fired"],
                active_rules=record["active"],
                alert=record["alert"],
                alert_at=record["alert_at"],
                saved_at=record["saved_at"],
            )
            monkeypatch.setattr(time, "time", lambda record=record: record["saved_at"])
            database.delete_node(node_id)
            member_registry.save_member(member_registry.nodes[node_id])
        await database.commit()
    assert sorted(expected) == ["@barn", "@node", "remote", "shed"]
    assert read_node_records(path) == expected


async def test_fleet_events_readings_and_genes_load(profile, recorded_at):
    with contextlib.closing(
        store.FleetStore(profile.state_directory / store.DATABASE_FILENAME)
    ) as database:
        events = await database.query_events("node = ?", "shed")
        assert ("log", "lamp on (mqtt)") in [(event["kind"], event["text"]) for event in events]
        _, values = (await database.get_latest_readings(recorded_at - 600))["shed"]
        assert values == {"door": 1, "lamp": 1, "pump": 1, "soil": 0, "valve": 0}
        history = await database.get_history("shed", recorded_at - 7200, recorded_at + 600, 100)
        assert max(highest for _, _, _, highest in history["door"]) == 1
        (gene,) = await database.list_genes()
        assert (gene["steps"], gene["successes"]) == (record_node.STRATEGY, 8)
        assert await database.get_marker("session") > 0


async def test_notes_and_documents_are_searchable(profile):
    kit = ToolHarness()
    assert NOTE in await kit("memory", action="search", text="basil")
    assert "Prime the pump before use." in await kit("documents", action="search", query="priming")


def test_tasks_jobs_and_skills_load(profile):
    assert [(task.text, task.minutes, task.enabled) for task in tasks.read_tasks(profile)] == [
        ("Check the café", 30, True),
        ("Sweep", 0, False),
    ]
    assert jobs.list_jobs(profile) == [{"name": "job tea", "every_s": 3600, "then": ["notify Tea"]}]
    assert skills.find_skill(profile, "tea").unavailable_reason == "disabled"


def test_token_and_usage_load(profile, samples):
    assert tokens.get_token_id(read_json(samples / "messages/http.json")["pair"]["token"])
    for kind in ("actions", "tokens"):
        expected = sum(read_json(samples / "node/state/usage.json")[kind].values())
        assert profile.usage.get_total(kind, 3600) == expected > 0


def test_edge_command_is_not_run_twice(profile, recorded_at):
    command = {"id": "sample-prompt", "expires": recorded_at + 60}
    assert not deduplication.record_if_new(
        str(profile.state_directory / "edge-commands.json"), command
    )


def test_broker_keeps_its_accounts(samples, tmp_path):
    directory = shutil.copytree(samples / "broker", tmp_path / "broker")
    expected = (directory / "accounts.json").read_bytes()
    assert mosquitto_config.write_config(directory) == json.loads(expected)["passwords"]
    assert (directory / "accounts.json").read_bytes() == expected


async def test_conversation_is_sent_to_the_model(profile, model):
    model.script = lambda exchange: Reply("Hello")
    async with RunningNode(profile) as assistant:
        await assistant.say("Continue")
        conversation = assistant.get_conversation("console:default")
        assert conversation.transcript.setting_overrides == {"model": "other"}
        assert not untrusted_content.has_untrusted_content(conversation)
        assert untrusted_content.has_untrusted_content(
            assistant.get_conversation("console:forwarded")
        )
    request = model.exchanges[-1].body
    assert request["model"] == "other"
    (call,) = [call for it in request["messages"] for call in it.get("tool_calls", ())]
    assert call["function"] == {"name": "read_file", "arguments": '{"path": "manual.txt"}'}
    results = [it["content"] for it in request["messages"] if it["role"] == "tool"]
    assert results == ["Prime the pump before use."]


async def test_approved_command_runs_without_a_question(profile, model):
    model.script = record_node.call_tool_or_echo
    async with RunningNode(profile) as assistant:
        await assistant.call_tool("exec", command="touch x")
        assert assistant.get_messages("question") == []
    assert (profile.workspace / "x").exists()


async def test_scheduled_work_and_queued_notices_load(profile):
    async with RunningNode(profile) as assistant:
        report = await assistant.part(TaskScheduler).run_tick()
        assert report["summary"] == {"total": 2, "enabled": 1, "due": 0}
        assert assistant.scheduled_turns.is_backing_off("backup")
        assert assistant.console_channel.list_unread()[-1].endswith("] The tank is low")
        await background.report_orphans(assistant)
        assert assistant.get_messages("notice")[-1].endswith(": Scan")
        event = EventOutbox(assistant, "mqtt").collect_pending_events()[-1]
        assert (event["type"], event["data"]) == ("notice", {"text": "The tank is low"})


async def test_device_declarations_load(profile):
    async with RunningNode(profile) as assistant:
        hands = assistant.part(Hands)
        assert hands.inventory.get_entry("barn").devices == [("lamp", "", 1, 0)]
        assert hands.inventory.get_entry("node").automations == ["rule hot", "job tea"]
        assert "21.5" in await assistant.say("/read temp")


async def test_channel_state_loads(profile, bot):
    overrides = {"telegram.token": bot.token, "telegram.url": bot.origin}
    overrides |= {"slack.bot_token": "xoxb-sample", "slack.app_token": "xapp-sample"}
    async with RunningNode(Profile(overrides=overrides)) as assistant:
        assert Slack(ChatChannel(assistant, "slack"))._followed_threads == ["C1/1780000000.000100"]
        chat_channel = ChatChannel(assistant, "telegram")
        chat_channel.restore_state()
        assert (chat_channel.owners, chat_channel.readers) == (["7"], ["8"])
        assert not chat_channel.handle_message(
            IncomingMessage("sample-id", "7", "7", "/read", time.time())
        )
        notice, restart_error = chat_channel.outbox.pending
        assert (notice.chat, notice.text) == ("7", "The tank is low")
        assert (restart_error.chat, restart_error.is_reply) == ("7", True)


def test_fleet_server_accepts_the_recorded_mqtt_messages(samples, broker, start_fleet_server):
    messages = read_json(samples / "messages/mqtt.json")
    server = start_fleet_server(wait_for_broker=True)
    for name in ("status", "devices", "rules", "readings", "log event", "notice event"):
        _, member, leaf = messages[f"board {name}"]["topic"].split("/")
        publish_as_member(broker, member, leaf, messages[f"board {name}"]["payload"])
    wait_until(lambda: "shed" in server.get_nodes() and len(server.get_event_texts("shed")) == 2)
    node = server.get_nodes()["shed"]
    assert (node["kind"], node["role"], node["alert"]) == ("esp32", "operator", True)
    assert [(it["name"], it["unit"], it["highest"], it["value"]) for it in node["devices"]] == [
        ("door", "", 0, 1),
        ("lamp", "", 1, 1),
        ("pump", "", 1, 1),
        ("soil", "%", 0, 0),
        ("valve", "", 1, 0),
    ]
    assert server.get_event_texts("shed")[0] == "lamp on (mqtt)"
    automations = server.get_view("routines", id="shed")["routines"]
    assert [(it["name"], it["active"]) for it in automations] == [
        ("entry", True),
        ("flush", True),
        ("morning", False),
        ("reminder", False),
    ]
    publish_as_member(broker, "shed", "status", messages["last will"]["payload"])
    wait_until(lambda: server.get_nodes()["shed"]["state"] == "offline")


def test_recorded_mqtt_command_becomes_a_tool_call(samples):
    payload = read_json(samples / "messages/mqtt.json")["command"]["payload"]
    fields = authorization.parse_command("command", json.dumps(payload).encode(), False, {})
    request = authorization.build_request(fields, "operator", "mqtt:fleet")
    assert request["tool"] == "set_device"
    assert request["arguments"] == {"name": "lamp", "value": "on"}


def test_recorded_gene_is_adopted(samples):
    record = read_json(samples / "messages/mqtt.json")["gene"]["payload"]["gene"]
    peer_reports, pool = replication.PeerReports(), MemoryStore().read()
    peer_reports.update_report("rack", record["asset_id"], record)
    (gene,) = peer_reports.merge_into_pool(pool, frozenset({"fan"}))
    assert gene.steps == record_node.STRATEGY
    assert [recovery_s for _, _, recovery_s in pool.get_evidence(gene).fleet_stats.values()] == [
        120
    ]


def test_gene_is_published_as_recorded(profile, samples, recorded_at):
    offers = replication.list_shareable_genes(
        configuration.create_store(profile).read(), configuration.get_preset(profile), recorded_at
    )
    assert offers == [read_json(samples / "messages/mqtt.json")["gene"]["payload"]["gene"]]


async def test_fleet_server_accepts_the_recorded_posts(samples, tmp_path, recorded_at):
    with contextlib.closing(store.FleetStore(tmp_path / store.DATABASE_FILENAME)) as database:
        member_registry = MemberRegistry(database, Profile().settings)
        bodies = read_json(samples / "messages/upstream.json")
        for path in http_reports.REPORT_PATHS:
            http_reports.record_report(member_registry, path, bodies[path])
        await database.commit()
        node = member_registry.get_member("rack")
        assert (node.kind, node.facts) == ("picclaw", ["1 genes", "1 capsules"])
        assert [it["text"] for it in await database.query_events()] == [
            bodies["events"]["data"]["text"]
        ]
        assert [gene["steps"] for gene in await database.list_genes()] == [record_node.STRATEGY]


async def test_relay_server_answers_the_recorded_lines(samples):
    lines = read_json(samples / "messages/relay.json")
    (question, result), profile = lines["server"], Profile()

    async def perform_request(board_name, fields, ask):
        assert (board_name, fields) == ("node", lines["client"][0]["fields"])
        return await ask(question["question"]) and result["result"]

    async with relay.serve_requests(profile, perform_request):
        # a socket's path is limited to about 100 bytes
        with contextlib.chdir(profile.state_directory):
            reader, writer = await asyncio.open_unix_connection("hands.sock")
        with contextlib.closing(writer):
            for request, expected in zip(lines["client"], lines["server"], strict=True):
                writer.write(json.dumps(request).encode() + b"\n")
                assert json.loads(await reader.readline()) == expected
