"""Profiles, .env files and `moteclaw config`."""

import json
import os
from pathlib import Path

import pytest

from moteclaw import Fault
from moteclaw.settings import loader
from moteclaw_host.bundle.config_files import build_config_files
from moteclaw_host.node import config_editor
from moteclaw_host.node.base.profile import Profile


def test_named_profile_inherits_all_but_workspace_and_bot_token(home_directory, monkeypatch):
    config_editor.update_settings(
        "default", {"api_key": "sk-ant-1", "max_tokens": 99, "workspace": "../w"}
    )
    monkeypatch.setenv("MOTECLAW_TELEGRAM_TOKEN", "1:a")
    config_editor.update_settings("same", {"model": "claude-opus-4"})
    config_editor.update_settings("moved", {"provider": "groq"})
    same, moved = Profile("same"), Profile("moved")
    assert (same.settings["api_key"], same.settings["max_tokens"]) == ("sk-ant-1", 99)
    assert same.settings["telegram.token"] == "" and moved.settings["api_key"] == ""
    assert same.workspace == home_directory / "agents/same/workspace"
    assert (
        Profile().workspace == home_directory.parent / "w"
        and Profile().settings["telegram.token"] == "1:a"
    )
    for name, expected_error in (("other", "onboard --agent other"), ("../x", "lower-case")):
        with pytest.raises(Fault, match=expected_error):
            Profile(name)


def test_env_files_override_config_without_changing_os_environ(home_directory, monkeypatch):
    config_editor.update_settings("default", {"max_tokens": 50, "temperature": 1})
    config_editor.update_settings("fern", {})
    lines = "\ufeff# keys\r\nexport GROQ_KEY = 'gsk_$1'\r\nMOTECLAW_MAX_TOKENS=60\r\nEMPTY=\r\n"
    (home_directory / ".env").write_bytes(lines.encode())
    (home_directory / "agents/fern/.env").write_text(
        "MOTECLAW_MAX_TOKENS=70\nMOTECLAW_TEMPERATURE=0.5"
    )
    monkeypatch.setenv("MOTECLAW_TEMPERATURE", "0.1")
    values = Profile().settings
    assert (values["provider"], values["api_key"], values["max_tokens"]) == ("groq", "gsk_$1", 60)
    assert [Profile("fern").settings[key] for key in ("max_tokens", "temperature")] == [70, 0.1]
    assert "GROQ_KEY" not in os.environ
    for text, expected_error in (
        (b"MOTECLAW_GATEWAY_PROT=1", "Did you mean MOTECLAW_GATEWAY_PORT"),
        (b"A=1\nsk-secret", "line 2"),
        ("A=1".encode("utf-16"), "UTF-8"),
    ):
        (home_directory / ".env").write_bytes(text)
        with pytest.raises(Fault, match=expected_error) as raised:
            Profile()
        assert "secret" not in str(raised.value)


def test_provider_api_key_alone_selects_the_provider():
    config_editor.update_settings("default", {"providers.zhipu.api_key": "z"})
    assert [Profile().settings[key] for key in ("provider", "api_key")] == ["zhipu", "z"]


@pytest.mark.parametrize("workspace", [".", "..", "/", "agents", "state"])
def test_workspace_containing_secret_files_is_rejected(workspace):
    with pytest.raises(Fault, match="must not reach"):
        Profile(overrides={"workspace": workspace})


def test_board_config_excludes_node_settings():
    config_editor.update_settings(
        "default", {"providers.groq.api_key": "gsk_spare", "gateway.port": 1, "model": "m"}
    )
    stored = json.loads(build_config_files(loader.load_settings())["config.json"])
    assert set(stored) == {"version", "model", "timezone_rule"}


def test_config_command_validates_sets_and_redacts(run_cli, home_directory):
    assert (
        "Wrote" in run_cli("config", "init").stdout
        and "No model" in run_cli("config", "validate").stderr
    )
    assert (
        run_cli("config", "set", "api_key", "sk-ant-secret", "Gateway.Port", "81").returncode == 0
    )
    before = (home_directory / "config.json").read_text()
    for arguments, expected_error in (
        (["autonomy.levl", "full"], "Did you mean autonomy.level"),
        (["gateway.port", "-1"], "at least 0"),
        (["timezone", "Mars/Base"], "no time zone"),
        (["workspace", "/"], "must not reach"),
        (["model", "x", "--agent", "typo"], "no profile typo"),
    ):
        assert expected_error in run_cli("config", "set", *arguments).stderr
    assert (home_directory / "config.json").read_text() == before
    shown = json.loads(run_cli("config", "show").stdout)
    assert (shown["api_key"], shown["gateway"]["port"], shown["provider"]) == (
        "***",
        81,
        "anthropic",
    )
    run_cli("config", "unset", "gateway.port")
    assert run_cli("config", "show", "gateway.port").stdout == "3000\n"
    assert json.loads(run_cli("config", "show", "--raw").stdout) == {"version": 1, "api_key": "***"}
    assert (
        "Wrote" in run_cli("config", "env-init").stdout
        and "already" in run_cli("config", "env-init").stderr
    )
    assert run_cli("config", "validate").stdout == "default: valid\n"


@pytest.mark.parametrize(
    ("given", "suggestion"),
    [
        ("port", "gateway.port"),
        ("tools.web.search.api_key", "web.brave_key"),
        ("providers.groq.api_base", "providers.groq.base_url"),
        ("channels.discord.token", "discord.token"),
        ("channels.matrix.token", None),
        ("weather.api_key", None),
        ("channels.telegram.token", "telegram.token"),
        ("agents.defaults.model", "model"),
        ("default_provider", "provider"),
        ("max_tool_steps", "limits.steps"),
        ("heartbeat.interval", "heartbeat.interval_minutes"),
    ],
)
def test_unknown_setting_suggests_the_correct_key(given, suggestion):
    with pytest.raises(Fault, match=f"Did you mean {suggestion}" if suggestion else "Remove it"):
        config_editor.update_settings("default", {given: "1"})


async def test_relative_ca_file_resolves_against_profile_directory(
    create_node, configure_node, model, home_directory
):
    (home_directory / "root.pem").write_bytes(Path(model.ca_file).read_bytes())
    configure_node({"ca_file": "root.pem"})
    async with create_node() as assistant:
        assert await assistant.say("hi") == "Heard: hi"
