"""/settings on a virtual board: its syntax, its trial, and where secrets may not appear."""

import contextlib
import json

import pytest

from formats.record_board import list_flash_files
from moteclaw import Fault
from moteclaw.commands.secret_filter import may_contain_secret
from moteclaw_host.sim.scripted import Reply
from support.release_server import RULES, wait_for_outcome

WIFI = {"wifi": {"ssid": "shed", "password": "old-password"}}
SECRET = "hunter22"
MISTYPED_COMMANDS = [
    f"/setings wifi.password {SECRET}",
    f"/settings wifi.pasword {SECRET}",
    f"/settings {SECRET}",
    f"/settings {SECRET} wifi.password",
    f"/settings wifi.password={SECRET}",
    f"/settings wifi.ssid barn wifi.pasword {SECRET}",
    f"/settings wifi.ssid barn wifi.password={SECRET}",
    f"/settings wifi.ssid barn password {SECRET}",
    f"/settings wifi.others {SECRET}",
    f"/settings provider {SECRET}",
    f"/settings pins.allow 4,{SECRET}",
    f"/settings telegram.token {SECRET}",
    f"/settings heartbeat_url {SECRET}",
    f"/settings api_key my {SECRET}",
    f"/settings={SECRET}",
    f"/settings{SECRET}",
    f"/wifi.password={SECRET}",
    f"/set wifi.password {SECRET}",
    f"/update https://me:{SECRET}@host/",
    f"settings wifi.password {SECRET}",
    f"\\settings mqtt.pasword {SECRET}",
    f"setting apikey {SECRET}",
    f"api_key={SECRET}",
    f"Please change wifi.password to {SECRET}",
    f"update https://host/{SECRET}",
]


@pytest.fixture
def online_mote(make_mote):
    mote = make_mote(settings=WIFI, telegram=True)
    mote.load_rules(RULES)
    mote.advance(5)
    return mote


def send_command(mote, bot, text):
    """Return the texts that the bot sends until the command's trial has ended."""
    sent_count = len(bot.sent)
    bot.write(1, text)
    mote.advance(1)
    wait_for_outcome(mote)
    mote.advance(5)
    return [message["text"] for message in bot.sent[sent_count:]]


def test_change_of_network_is_kept_once_telegram_is_reached(online_mote, bot):
    online_mote.board.radio.networks["my  model barn"] = f"{SECRET} é"
    texts = send_command(
        online_mote, bot, f"/settings wifi.ssid my  model barn\nWiFi.password {SECRET} é"
    )
    assert texts == [
        "Restarting to try the new wifi.password, wifi.ssid. If that cuts the board off, it is "
        "reverted.",
        "I have restarted: it is trying the new wifi.password, wifi.ssid.",
        "The trial of the new wifi.password, wifi.ssid has passed.",
    ]
    online_mote.cut_power(1)
    online_mote.advance(5)
    assert online_mote.request("status")["wifi"].startswith("my  model barn,")
    assert online_mote.say("/settings wifi.password") == 'wifi.password = "***"'
    listing = online_mote.say("/settings")
    assert 'wifi.ssid = "my  model barn"' in listing
    assert SECRET not in listing and bot.token not in listing


@pytest.mark.parametrize(
    ("change", "expected_reason"),
    [
        (f"wifi.password {SECRET}", "by wifi in 5 min. WiFi network shed refused the password"),
        (f"telegram.token 1:{SECRET}", "by telegram"),
        ('telegram.token ""', "by telegram"),
        ("telegram.allow_from 2", "by telegram"),
        ("limits.history_bytes 9999999", "it crashed with MemoryError"),
    ],
)
@pytest.mark.exhaustive(step=3)
def test_change_that_cuts_the_board_off_is_reverted(online_mote, bot, change, expected_reason):
    config = online_mote.board.flash.read("config.json")
    texts = send_command(online_mote, bot, f"/settings {change}")
    assert f"the new {change.split()[0]} was rolled back" in texts[-1]
    assert expected_reason in texts[-1]
    assert online_mote.board.flash.read("config.json") == config
    online_mote.advance(60)  # for the backup of the settings
    stored = b"".join(map(online_mote.board.flash.read, list_flash_files(online_mote.board)))
    assert SECRET not in f"{texts} {online_mote.output} {online_mote.notices} {stored}"


def test_console_change_must_keep_working_channels_unless_it_removes_them(online_mote):
    online_mote.say(f"/settings wifi.password {SECRET}")
    online_mote.advance(10)
    with pytest.raises(Fault, match="in progress"):
        online_mote.request("settings", changes={"model": "other"})
    assert "rolled back" in wait_for_outcome(online_mote)["reset_cause"]
    online_mote.advance(5)
    online_mote.say('/settings telegram.token "" system Be "brief". Never say model x.')
    assert "telegram" not in wait_for_outcome(online_mote)
    assert online_mote.request("settings")["system"] == 'Be "brief". Never say model x.'


def test_invalid_change_is_refused_and_writes_nothing(online_mote):
    config = online_mote.board.flash.read("config.json")
    for text, expected_error in (
        ("modle x", "Did you mean model?"),
        ("limits.steps 0", "limits.steps must be an integer, at least 1."),
        ("model a model b", "Write it as /settings KEY VALUE"),
        ("model a max_tokens", "Write it as /settings KEY VALUE"),
        ("pins.allow 13", "would take pin 4 from the device pump"),
        ("timezone Asia/Tokyo", "Set timezone_rule"),
        ("ca_file signing.json", "flash --ca-file"),
        ("modulus AQAB", "names no setting"),
        ("system " + "x" * 1000, "over 1000 characters"),
    ):
        with pytest.raises(Fault) as error:
            online_mote.say(f"/settings {text}")
        assert expected_error in str(error.value)
    online_mote.advance(30)
    assert (online_mote.board.boot_count, online_mote.board.flash.read("config.json")) == (
        1,
        config,
    )
    assert "updating" not in online_mote.request("status")


def test_mistyped_command_reveals_no_secret(online_mote, bot):
    online_mote.model.script = lambda exchange: Reply("Hello")
    online_mote.request("logs")
    for text in MISTYPED_COMMANDS:
        with pytest.raises(Fault) as error:
            online_mote.say(text)
        assert SECRET not in str(error.value), text
        bot.write(1, text)
        online_mote.advance(1)
    bot.write(1, "Hi")
    online_mote.advance(5)
    online_mote.say("Hi")
    with contextlib.suppress(Fault):
        online_mote.request("restart")  # writes the logs
    online_mote.advance(2)
    stored = b"".join(map(online_mote.board.flash.read, list_flash_files(online_mote.board)))
    requests = json.dumps([exchange.body for exchange in online_mote.model.exchanges])
    assert len(online_mote.model.exchanges) == 2
    assert SECRET not in f"{bot.calls} {online_mote.output} {requests} {stored}"


@pytest.mark.parametrize(
    "text",
    [
        "Set wifi_led on",
        "Is the WiFi. Or the pump",
        "What is api_key for?",
        "Setting pump_1 to on",
        "Update the watering rule",
        "Tell me on telegram. Then stop",
    ],
)
def test_ordinary_prompt_is_not_taken_for_a_secret(text):
    assert not may_contain_secret(text)
