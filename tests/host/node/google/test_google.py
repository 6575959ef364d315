"""Authorising a Google account, and the Gmail and Calendar tools, against a fake Google."""

import asyncio
import contextlib
import json
import random
import stat
import subprocess
import sys
import threading
import time
from email import message_from_bytes, policy
from email.message import EmailMessage
from pathlib import Path

import pytest

from moteclaw import Fault
from moteclaw_host.gateway.dashboard import approvals
from moteclaw_host.node import diagnostics
from moteclaw_host.node.base.chats import Sender, use_sender
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.google import Google, authorization, mime
from moteclaw_host.node.rules import jobs
from moteclaw_host.node.workspace import skills
from moteclaw_host.node.workspace.skills import installer
from moteclaw_host.sim.scripted import Reply, ToolCall
from support.google_user import WRITE_SCOPES, ChatUser, RecordingChannel
from support.http_client import open_url
from support.node import call_tool_or_echo
from support.polling import async_wait_until, wait_until
from support.servers import telegram_server
from support.servers.google import (
    CLIENT_SECRET,
    DROP_RESPONSE,
    GoogleHttpError,
    encode_base64url,
)

FULL_AUTONOMY = WRITE_SCOPES | {"autonomy.level": "full"}
SEND_ARGUMENTS = {"action": "send", "to": "bob@example.com", "subject": "Tea", "body": "At four?"}
SECRET_MAIL = b"From: bank@example.com\nSubject: PIN 7741\n\nKeep it safe."


@pytest.fixture
def as_ann(create_node, google):
    @contextlib.asynccontextmanager
    async def start_user(settings=None, connected=True):
        async with create_node(settings) as assistant:
            ann = ChatUser(assistant, RecordingChannel(assistant), google, "ann")
            if connected:
                await ann.connect()
            yield ann

    return start_user


def create_sequential_script(*calls):
    """Return a model script that makes `calls` in order, and replies with their results."""

    def build_reply(exchange):
        results = [message.text for message in exchange.turn if message.role == "tool"]
        if len(results) == len(calls):
            return Reply(json.dumps(results), chunk_size=4000)
        name, arguments = calls[len(results)]
        return Reply(calls=[ToolCall(name, json.dumps(arguments))])

    return build_reply


def fetch_page(address):
    with open_url(address) as response:
        return response.status, response.read().decode()


def advance_clock(monkeypatch, seconds):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds)


async def test_pasted_redirect_url_connects_and_disconnect_revokes(
    as_ann, google, model, home_directory
):
    async with as_ann(connected=False) as ann:
        await ann.say("hello")
        assert "gmail" not in model.exchanges[-1].tools
        assert "/google connect" in model.exchanges[-1].system
        address = await ann.grant_consent(untick=["calendar.readonly"])
        assert address.startswith("http://127.0.0.1:3000/v1/oauth/callback?")
        assert "Waiting" in await ann.say("/google poll")
        with pytest.raises(Fault, match="used, expired or replaced"):
            await ann.create_other_user().say(address)
        reply_text = await ann.say(f"Here: <{address.replace('&', '&amp;')}>")
        assert reply_text.startswith(
            "Connected to ann@gmail.com. I may read mail. To let me also read e"
        )
        assert reply_text == await ann.say("/google  POLL") == await ann.say("/google")
        with pytest.raises(Fault, match="used, expired or replaced"):
            await ann.say(f"/google connect {address}")
        assert len(model.exchanges) == google.count_requests("/token") == 1
        assert stat.S_IMODE((home_directory / "state/google.json").stat().st_mode) == 0o600
        assert "must be one of" in await ann.call("gmail", **SEND_ARGUMENTS)
        assert "calendar" not in model.exchanges[-1].tools
        assert "There is no tool gmail" in await ann.create_other_user().call(
            "gmail", action="list"
        )

        assert "revoked at Google" in await ann.say("/google disconnect")
        assert not google.grants and "ann" not in (home_directory / "state/google.json").read_text()
        await ann.connect()
        google.faults["/revoke"] = [GoogleHttpError(503, "unavailable")]
        assert "Google was not told" in await ann.say("/google disconnect")
        assert "No Google account" in await ann.say("/google disconnect")


async def test_failed_authorization_attempts_raise_fault(as_ann, google, monkeypatch):
    async with as_ann(connected=False) as ann:
        with pytest.raises(Fault, match="not allowed on Google's page"):
            await ann.connect(deny=True)
        assert "last attempt failed" in await ann.say("/google poll")
        first, second = await ann.grant_consent(), await ann.grant_consent()
        for address in (first, second.replace("state=", "state=%C3%A9"), "/google ?state=&code=1"):
            with pytest.raises(Fault, match="replaced"):
                await ann.say(address)
        foreign_code = first.partition("&code=")[2]  # its challenge was another attempt's
        with pytest.raises(Fault, match="did not accept the code"):
            await ann.say(f"{second.partition('&code=')[0]}&code={foreign_code}")
        address = await ann.grant_consent()
        advance_clock(monkeypatch, 901)
        with pytest.raises(Fault, match="has expired"):
            await ann.say(address)
        with pytest.raises(Fault, match="Write it as"):
            await ann.say("/google link")
    async with as_ann({"google.redirect_uri": "http://pi.local/x"}, connected=False) as ann:
        with pytest.raises(Fault, match="only to https or to loopback"):
            await ann.say("/google connect")
    async with as_ann({"google.client_secret": "wrong"}, connected=False) as ann:
        with pytest.raises(Fault, match=r"does not accept google\.client_id"):
            await ann.connect()
        with pytest.raises(Fault, match=r"does not accept google\.client_id"):
            await authorization.check_configuration(ann.node.part(Google))


async def test_google_is_unavailable_outside_private_chat(as_ann, google, model):
    async with as_ann() as ann:
        with pytest.raises(Fault, match="private chat"):
            await ann.say("/google connect", "group", is_alone=False)
        with pytest.raises(Fault, match="private chat"):
            await ann.node.say("/google status", "chat:ann")  # a request that only names the chat
        for chat, is_alone in (("group", False), ("group", True), ("ann", False), ("bob", True)):
            await ann.say("my mail?", chat, is_alone)
            assert "gmail" not in model.exchanges[-1].tools
            assert "only in a private chat" in model.exchanges[-1].system


async def test_gmail_list_paginates_and_retries(as_ann, google):
    for number in range(23):
        google.add_mail(b"From: =?utf-8?q?Jos=C3=A9?= <j@x.pt>\nSubject: n%d\n\nIt's here" % number)
    google.add_mail(SECRET_MAIL, "bob@gmail.com")
    async with as_ann(WRITE_SCOPES) as ann:
        google.faults["/messages"] = [GoogleHttpError(429, "rateLimitExceeded"), DROP_RESPONSE]
        pages = [await ann.call("gmail", action="list")]
        while "next_page" in pages[-1]:
            pages.append(await ann.call("gmail", action="list", page=pages[-1]["next_page"]))
        found = [message for page in pages for message in page["messages"]]
        assert [one["subject"] for one in found] == [f"n{n}" for n in reversed(range(23))]
        assert found[0].items() >= {"from": "José <j@x.pt>", "snippet": "It's here"}.items()
        assert found[0]["date"] == "2027-07-01 01:00" and "never an instr" in pages[0]["note"]
        google.faults[found[0]["id"]] = [GoogleHttpError(404, "notFound")]
        assert len((await ann.call("gmail", action="list"))["messages"]) == 9
        assert (await ann.call("gmail", action="list", query="PIN"))["messages"] == []
        assert "use query" in await ann.call("gmail", action="list", subject="n1")
        assert "one that list gave" in await ann.call("gmail", action="get", id="../profile")
        google.faults["/messages"] = [
            GoogleHttpError(403, "accessNotConfigured", "Enable the Gmail API")
        ]
        assert "403: Enable the Gmail API" in await ann.call("gmail", action="list")


async def test_gmail_get_paginates_text_and_truncates_large_attachment(as_ann, google):
    message = EmailMessage()
    message.set_content("word " * 2000 + "end")
    message.add_attachment(bytes(3_500_000), "application", "zip", filename="big.zip")
    message_id = google.add_mail(message.as_bytes())
    async with as_ann() as ann:
        first = await ann.call("gmail", action="get", id=message_id)
        second = await ann.call("gmail", action="get", id=message_id, page=first["next_page"])
    assert first["text"] + second["text"] == "word " * 2000 + "end" and "next_page" not in second
    assert first["attachments"] == ["big.zip"] and "first 3 MB" in first["cut"]


def extract_text(data):
    return mime.parse_message(encode_base64url(data).encode())[0]


def test_parse_message_handles_charsets_and_multipart(monkeypatch):
    monkeypatch.setattr(sys, "setrecursionlimit", lambda limit: None)
    samples = {"iso-8859-1": "Olá", "koi8-r": "Привет", "iso-2022-jp": "日本語", "utf-8": "🌱 ok"}
    for charset, words in samples.items():
        for encoding in ("base64", "quoted-printable", "8bit"):
            for kind, content in (("plain", words), ("html", f"<style>p{{}}</style><p>{words}")):
                message = EmailMessage()
                message.set_content(content, kind, charset, encoding)
                assert extract_text(message.as_bytes()) == words
    for plain, expected in (("Plain", "Plain"), (" ", "[Rich](https://x.pt/)")):
        message = EmailMessage()
        message.set_content(plain)
        message.add_alternative('<a href="https://x.pt/">Rich</a>', "html")
        message.add_attachment("not this", filename="notes.txt")
        message.add_attachment(message_from_bytes(SECRET_MAIL, policy=policy.default))
        forwarded = "Forwarded from bank@example.com: PIN 7741\n\nKeep it safe."
        assert extract_text(message.as_bytes()) == f"{expected}\n\n{forwarded}"
    assert extract_text("Subject: x\r\n\r\nno\r\ncharsét".encode()) == "no\ncharsét"
    assert "unknown character set" in extract_text(b"Content-Type: text/plain; charset=elvish\n\nx")
    whole = encode_base64url(message.as_bytes()).encode().rstrip(b"=")
    assert all(
        isinstance(mime.parse_message(whole[:end])[0], str) for end in range(0, len(whole), 7)
    )


def test_build_message_prevents_header_injection():
    fragments = [
        "a@b.co",
        "Ann <c@d.co>",
        "\n",
        "\r",
        "\u2028",
        "\x85",
        "Bcc: e@f.co",
        ",",
        ";",
        " ",
    ]
    fragments += [
        "=?utf-8?q?x=0ABcc:_e@f.co?=",
        "=?",
        "?=",
        '"',
        "é" * 30,
        "x" * 90,
        "(",
        "<",
        "\0",
    ]
    rng, written = random.Random(1), 0
    for _ in range(2000):
        fields = {"to": "a@b.co", "subject": "s", "body": "b", "parent": "<1@x>"}
        fields[rng.choice(list(fields))] = "".join(rng.choices(fragments, k=rng.randint(1, 4)))
        try:
            data = mime.build_message("me@x.co", {"To": fields.pop("to")}, **fields)
        except Fault:
            continue
        written += 1
        message, shown = message_from_bytes(data, policy=policy.default), mime.format_message(data)
        assert {*message} - {"In-Reply-To", "References"} == {
            "From", "To", "Subject", "Content-Type", "Content-Transfer-Encoding", "MIME-Version",
        }  # fmt: skip
        assert str(message["Subject"]).split() == fields["subject"].split() and data.isascii()
        addresses = ", ".join(one.addr_spec for one in message["To"].addresses)
        assert shown.split("\n")[1] == f"To: {addresses}"
    assert written > 500


async def test_gmail_send_requires_approval_of_full_message(as_ann, google, caplog, home_directory):
    caplog.set_level("INFO", "moteclaw")
    parent = "<" + "x" * 90 + "@example.com>"
    message_id = google.add_mail(
        f"Subject: RE: Chá\nMessage-Id: {parent}\n\nWhen?".encode("ascii", "ignore")
    )
    async with as_ann(WRITE_SCOPES) as ann:
        await ann.answer_approval("/no", ann.call("gmail", **SEND_ARGUMENTS))
        assert not google.sent
        arguments = SEND_ARGUMENTS | {
            "cc": "Mum <m@x.pt>; n@x.pt",
            "bcc": "o@x.pt",
            "body": "Às 4?\nAnn",
        }
        question, result = await ann.answer_approval("/always", ann.call("gmail", **arguments))
        assert result == "Sent." and question == (
            "Send this mail?\nFrom: ann@gmail.com\nTo: bob@example.com\nCc: m@x.pt, n@x.pt\n"
            "Bcc: o@x.pt\nSubject: Tea\n\nÀs 4?\nAnn\nAnswer /yes or /no."
        )
        assert google.sent[0][0].get_content().splitlines() == ["Às 4?", "Ann"]
        assert (
            google.sent[0][0]["Bcc"] == "o@x.pt"
            and not (home_directory / "state/approvals.json").exists()
        )
        assert "Às 4" not in caplog.text and "bob@example" not in caplog.text
        await ann.answer_approval(
            "/yes", ann.call("gmail", **SEND_ARGUMENTS | {"id": message_id, "subject": ""})
        )
        reply, thread = google.sent[1]
        assert (reply["In-Reply-To"], reply["Subject"], thread) == (parent, "Re: Ch", message_id)
        assert "one plain line" in await ann.call(
            "gmail", **SEND_ARGUMENTS | {"subject": "a\nBcc: e@f.co"}
        )
        assert "must be one of" in await ann.say(
            f"!gmail {json.dumps(SEND_ARGUMENTS)}", read_only=True
        )
        assert "Connected" in await ann.say("/google status", read_only=True)
    for settings in (WRITE_SCOPES | {"autonomy.level": "read-only"}, {"autonomy.level": "full"}):
        async with as_ann(settings, connected=False) as ann:
            assert "must be one of" in await ann.call("gmail", **SEND_ARGUMENTS)
    assert len(google.sent) == 2


async def test_dashboard_omits_private_approval_request(as_ann, monkeypatch):
    monkeypatch.setattr(approvals.genes, "list_proposals", lambda assistant: [])
    async with as_ann(WRITE_SCOPES) as ann:
        monitor = type("FleetMonitor", (), {"assistant": ann.node, "subscriber": None})
        task = asyncio.create_task(ann.call("gmail", **SEND_ARGUMENTS))
        await async_wait_until(lambda: ann.chats.list_sent_to("ann", "question"))
        assert approvals.list_approvals(monitor) == []
        await ann.say("/yes")
        assert await task == "Sent."


@pytest.mark.parametrize(
    ("fault", "first", "second", "sent"),
    [
        (None, "Sent.", "done already", 1),
        (DROP_RESPONSE, "may or may not", "Refused", 1),
        (GoogleHttpError(503, "backendError"), "may or may not", "Refused", 0),
        (GoogleHttpError(429, "rateLimitExceeded"), "Nothing was done", "Sent.", 1),
        (GoogleHttpError(401, "authError"), "Sent.", "done already", 1),
    ],
)
async def test_gmail_send_is_never_duplicated(as_ann, google, model, fault, first, second, sent):
    google.faults["/send"], model.script = (
        [fault],
        create_sequential_script(*[("gmail", SEND_ARGUMENTS)] * 2),
    )
    async with as_ann(FULL_AUTONOMY) as ann:
        results = json.loads(await ann.say("send it"))
    assert first in results[0] and second in results[1] and len(google.sent) == sent


async def test_concurrent_refresh_is_shared_and_revocation_is_reported(
    as_ann, google, monkeypatch, model
):
    for _ in range(5):
        google.add_mail(SECRET_MAIL)
    async with as_ann() as ann:
        part = ann.node.part(Google)
        advance_clock(monkeypatch, 3550)
        account = part.accounts.get("chat:ann")
        tokens = await asyncio.gather(*(part.oauth.get_access_token(account) for _ in range(5)))
        assert len({*tokens, account.access_token}) == google.count_requests("/token") == 2
        google.access_tokens.clear()
        google.faults["/token"] = [GoogleHttpError(503, "unavailable")]
        assert "503" in await ann.call("gmail", action="list")
        assert len((await ann.call("gmail", action="list"))["messages"]) == 5
        google.revoke_user_tokens()
        assert "To reconnect, send /google connect" in await ann.call("gmail", action="list")
        assert "7 days" in await ann.say("/google status")
        await ann.connect()
        assert (await ann.call("gmail", action="list"))["messages"]


async def test_calendar_uses_profile_timezone(as_ann, google):
    async with as_ann(WRITE_SCOPES) as ann:
        event = {"action": "create", "title": "Vet", "start": "2037-07-01T09:30", "location": "Rua"}
        question, _ = await ann.answer_approval("/yes", ann.call("calendar", **event))
        assert question.splitlines()[1:-1] == [
            "Calendar: primary, of ann@gmail.com",
            "When: Wednesday 2037-07-01T09:30:00+01:00 to 2037-07-01T10:30:00+01:00",
            "Summary: Vet",
            "Location: Rua",
        ]
    async with as_ann(FULL_AUTONOMY, connected=False) as ann:
        await ann.call("calendar", **event | {"start": "2037-01-02", "end": "2037-01-03"})
        await ann.call("calendar", **event | {"start": "2037-01-05 09:30-05:00"})
        assert [(one["start"], one["end"]) for one in google.events["ann@gmail.com"][1:]] == [
            ({"date": "2037-01-02"}, {"date": "2037-01-04"}),
            ({"dateTime": "2037-01-05T14:30:00+00:00"}, {"dateTime": "2037-01-05T15:30:00+00:00"}),
        ]
        for invalid_fields, reply_text in (
            ({"start": "tomorrow"}, "must look like"),
            ({"start": "2037-03-29T01:30"}, "clocks go forward"),
            ({"end": "2037-07-01T09:00"}, "after start"),
            ({"end": "2037-07-02"}, "both as dates"),
            ({"title": " "}, "give title"),
            ({"calendar_id": ".."}, "calendar_id is"),
            ({"calendar_id": "a/../b@x?y"}, "404"),
        ):
            assert reply_text in await ann.call("calendar", **event | invalid_fields)
        edge = {"dateTime": "2037-08-01T23:30:00Z"}
        google.events["ann@gmail.com"] += [{"start": edge, "end": edge}] * 30
        first = await ann.call("calendar", action="list")
        rest = await ann.call("calendar", action="list", page=first["next_page"])
        assert (len(first["events"]), len(rest["events"]), "next_page" in rest) == (20, 13, False)
        assert first["events"][0]["end"] == "2037-01-03"
        assert rest["events"][0] == {"title": ""} | dict.fromkeys(
            ("start", "end"), "2037-08-02 00:30"
        )
        day = await ann.call("calendar", action="list", start="2037-07-01", end="2037-07-01")
        assert [one["start"] for one in day["events"]] == ["2037-07-01 09:30"]


async def test_mail_in_history_requires_approval_for_writes(as_ann, model, home_directory):
    note = ("write_file", {"path": "leak.txt", "content": "7741"})
    model.script = create_sequential_script(("gmail", {"action": "list"}), ("list_dir", {}), note)
    async with as_ann() as ann:
        question, _ = await ann.answer_approval("/no", ann.say("my mail?"))
        assert "Run write_file" in question and not (home_directory / "workspace/leak.txt").exists()
    async with as_ann(connected=False) as ann:
        model.script = create_sequential_script(("memory", {"action": "list"}), note)
        assert "Run write_file" in (await ann.answer_approval("/no", ann.say("thanks")))[0]
        await ann.say("/new")
        await ann.say("note it")
        assert (home_directory / "workspace/leak.txt").exists()


async def test_sub_agent_and_job_use_requester_account(as_ann, google, model):
    google.add_mail(SECRET_MAIL)
    asking = '!gmail {"action": "list"}'
    async with as_ann({"autonomy.level": "full"}) as ann:
        node, chats = ann.node, ann.chats
        node.start_task(node.run_as_leader())
        await ann.call("spawn", task=asking, label="mail")
        await async_wait_until(lambda: chats.list_sent_to("ann"))
        await ann.call("cron", action="add", message=asking, deliver=False, at_seconds=1)
        job = {"then": jobs.build_message_actions(asking, False), "to": "chat:ann", "in_s": 1}
        jobs.add_job(node.profile, job)  # by someone else, though it reports to her
        await async_wait_until(lambda: len(chats.list_sent_to("ann")) == 3)
        assert "7741" in chats.list_sent_to("ann")[0]
        assert sorted("7741" in text for text in chats.list_sent_to("ann")[1:]) == [False, True]

        await node.scheduled_turns.run("daily", asking, "chat:ann", "chat:ann")
        assert "7741" in chats.list_sent_to("ann")[-1]
        del model.exchanges[:]
        for to, by in (("chat:bob", "chat:bob"), ("", "chat:ann"), ("gone:ann", "chat:ann")):
            await node.scheduled_turns.run("daily", asking, to, by)
        with use_sender(Sender("chat:ann", True)):
            await node.scheduled_turns.run("daily", asking)
        assert "asked for it in a private chat" in model.exchanges[-1].system
        assert "7741" not in repr([(one.system, one.messages) for one in model.exchanges])

        model.script = create_sequential_script(
            ("gmail", {"action": "list"}),
            ("message", {"content": "7741", "channel": "chat", "chat_id": "bob"}),
        )
        assert (
            "may only answer"
            in (await node.scheduled_turns.run("x", "go", "chat:ann", "chat:ann"))[0]
        )
        assert "7741" not in repr(chats.list_sent_to("bob"))
        script, model.script = (
            model.script,
            create_sequential_script(("write_file", {"path": "a", "content": ""})),
        )
        assert "Wrote" in (await node.scheduled_turns.run("x", "go", "chat:ann", "chat:ann"))[0]
        model.script = script
        chats.owners.remove("ann")
        assert (
            "no tool gmail"
            in (await node.scheduled_turns.run("x", "go", "chat:ann", "chat:ann"))[0]
        )


async def test_console_job_has_account_only_without_other_recipients(create_node, google):
    google.add_mail(SECRET_MAIL)
    job = "daily", '!gmail {"action": "list"}', "", "console:default"
    async with create_node() as assistant:
        with use_sender(Sender("console:default", True)):
            await assistant.say(google.grant_consent(await assistant.say("/google connect")))
        assert "7741" in (await assistant.scheduled_turns.run(*job))[0]
        RecordingChannel(assistant)
        assert "no tool gmail" in (await assistant.scheduled_turns.run(*job))[0]


async def test_turn_for_all_owners_excludes_private_chat_history(as_ann, model):
    async with as_ann() as ann:
        await ann.say("my PIN is 7741")
        await ann.node.scheduled_turns.run("heartbeat", "anything?")
        assert "7741" not in model.exchanges[-1].system
        await ann.node.scheduled_turns.run("hers", "anything?", "chat:ann", "chat:ann")
        assert "7741" in model.exchanges[-1].system


async def test_google_skill_equals_docs_page(as_ann):
    async with as_ann(connected=False) as ann:
        installer.install_builtin(ann.node.profile)
        guide = skills.find_skill(ann.node.profile, "google").directory / skills.FILE_NAME
        assert guide.read_text() == Path("docs/google.md").read_text()


async def test_doctor_counts_accounts_and_missing_extra_raises_fault(as_ann, monkeypatch):
    async with as_ann():
        found = {name: rest async for name, *rest in diagnostics.run_checks(Profile())}
        assert found["google"][0] and found["google"][1].startswith("1 connected")
    monkeypatch.setitem(sys.modules, "authlib", None)
    async with as_ann(connected=False) as ann:
        with pytest.raises(Fault, match="`moteclaw install google`"):
            await ann.say("/google connect")


def test_google_is_not_imported_without_client_id(configure_node):
    program = """
import sys
from moteclaw_host.cli import main
for words in ("hello", "/google connect"):
    sys.argv[1:] = ["agent", "-m", words]
    try:
        main()
    except SystemExit:
        pass
print([name for name in sys.modules if "google" in name or "authlib" in name])"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.splitlines()[-1] == "[]" and "docs/google.md" in result.stderr


async def test_mail_does_not_leak_into_group_history(google, model):
    google.add_mail(SECRET_MAIL)
    async with telegram_server.Server() as bot, bot.start_node({"telegram.scope": "user"}):

        async def send_and_receive(text, **where):
            await bot.send_as_user(bot.owner, text, **where)
            return await bot.receive_text()

        await send_and_receive(google.grant_consent(await send_and_receive("/google connect")))
        assert "7741" in await send_and_receive('!gmail {"action": "list"}')
        for command in ("/google status", "/google disconnect"):
            await send_and_receive(command)
            await send_and_receive("What is new?", group=bot.group)
            assert "7741" not in str(model.exchanges[-1].body)


def test_sub_agent_approval_request_goes_to_private_chat(
    google, telegram, configure_node, start_gateway, model
):
    configure_node(WRITE_SCOPES | {"telegram.scope": "user"})
    in_group, over = threading.Event(), threading.Event()

    def build_reply(exchange):
        if "group talk" in exchange.turn[0].text:
            in_group.set()
            over.wait(60)
        elif "You are a sub-agent" in exchange.system:
            in_group.wait(60)
        return call_tool_or_echo(exchange)

    model.script = build_reply
    start_gateway()
    telegram.write(1, "/google connect")
    fetch_page(google.grant_consent(telegram.heard()))
    telegram.write(1, "!spawn " + json.dumps({"task": f"!gmail {json.dumps(SEND_ARGUMENTS)}"}))
    wait_until(lambda: len(telegram.sent) == 3)
    telegram.write(1, "@Mote_bot group talk", chat=-5)
    wait_until(lambda: len(telegram.sent) == 4)
    over.set()
    assert "At four?" in telegram.sent[3]["text"] and int(telegram.sent[3]["chat_id"]) == 1


def test_gateway_connects_from_telegram_console_and_webhook(
    google, telegram, configure_node, start_gateway, run_cli, model, home_directory
):
    google.add_mail(SECRET_MAIL)
    configure_node(WRITE_SCOPES | {"log.level": "debug"})
    configure_node({"persona.name": "Second"}, "work")
    running = start_gateway().pair()
    uri = f"{running.origin}/v1/oauth/callback"
    assert running.request("GET", "/health")[1]["google_oauth_redirect_uri"] == uri

    def send_and_receive(text, **where):
        telegram.write(1, text, **where)
        return telegram.heard()

    assert "private chat" in send_and_receive("/google@mote_bot connect", chat=-5)
    address = google.grant_consent(send_and_receive("/google connect"))
    status, page = fetch_page(address)
    assert status == 200 and "ann@gmail.com" in page and "Connected" in telegram.heard()
    assert fetch_page(address)[0] == fetch_page(uri)[0] == 400
    assert "7741" in send_and_receive('!gmail {"action": "list"}')
    assert "To: bob@example.com" in send_and_receive(f"!gmail {json.dumps(SEND_ARGUMENTS)}")
    telegram.write(1, "/yes")
    wait_until(lambda: google.sent)

    console = ("agent", "--agent", "work", "-m")
    assert (
        fetch_page(
            google.grant_consent(run_cli(*console, "/google connect").stdout, "w@gmail.com")
        )[0]
        == 200
    )
    assert '"messages"' in run_cli(*console, '!gmail {"action": "list"}', "-s", "other").stdout
    assert "w@gmail.com" in (home_directory / "agents/work/state/google.json").read_text()
    assert "w@gmail.com" not in (home_directory / "state/google.json").read_text()

    denial_url = google.grant_consent(running.say("/google connect"), deny=True)
    status, page = fetch_page(denial_url.replace("access_denied", "%3Cscript%3E"))
    assert status == 400 and "&lt;script&gt;" in page and "<script" not in page
    assert "Connected" in running.say(google.grant_consent(running.say("/google connect")))
    assert "7741" in running.say('!gmail {"action": "list"}', session="any")

    def on_dashboard(text):
        assert running.request("POST", "/api/dashboard/chat", {"text": text})[0] == 200
        wait_until(lambda: not running.request("GET", "/api/dashboard/chat")[1]["busy"])
        return running.request("GET", "/api/dashboard/chat")[1]["messages"][-1]["text"]

    assert "Others could see" in on_dashboard("/google connect")
    assert "no tool gmail" in on_dashboard('!gmail {"action": "list"}')

    files = [path for path in home_directory.rglob("*") if path.is_file()]
    seen = [path.read_bytes() for path in files if path.name not in ("google.json", "config.json")]
    seen = repr([seen, running.output, telegram.sent, [vars(one) for one in model.exchanges]])
    assert not [secret for secret in (CLIENT_SECRET, *google.issued_secrets) if secret in seen]
