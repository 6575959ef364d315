"""Times a turn on each of the node's interfaces, against a direct request to the same model.

The model replies immediately. Each result is the median from message to reply. Needs Linux.
"""

import asyncio
import contextlib
import functools
import itertools
import json
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from moteclaw_host.fleet import client
from moteclaw_host.fleet.broker import Broker
from moteclaw_host.node import config_editor
from moteclaw_host.node.base import config
from moteclaw_host.node.http import tokens
from moteclaw_host.sim.servers.telegram_api import FakeTelegramServer
from node_process import (
    MOTECLAW,
    InstantModelServer,
    build_environment,
    compile_packages,
    run_gateway,
    set_up_moteclaw,
)
from support import populated_node
from timing import async_measure_median_ms, print_row

SendMessage = Callable[[str], Awaitable[object]]  # returns when the reply has arrived

FILLER_COUNT, FILLER_BYTES = 20, 2000
ATTACHMENT_BYTES = 20_000
_ids = itertools.count(1)


async def time_turns(send_message: SendMessage, send_reset: SendMessage | None = None) -> str:
    median_ms = await async_measure_median_ms(
        lambda: send_message(populated_node.generate_text(40)),
        prepare=functools.partial(send_reset, "/new") if send_reset else None,
    )
    return f"{median_ms:.1f} ms"


async def time_conversations(name: str, send_message: SendMessage) -> dict[str, str]:
    timings = {f"{name}, a new conversation": await time_turns(send_message, send_message)}
    for _ in range(FILLER_COUNT):
        await send_message(populated_node.generate_text(FILLER_BYTES))
    return timings | {f"{name}, one of 40 KB": await time_turns(send_message)}


async def benchmark_console(variables: dict[str, str]) -> dict[str, str]:
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    agent = await asyncio.create_subprocess_exec(
        MOTECLAW, "agent", env=build_environment(variables), **pipes
    )

    async def send_line(text: str) -> None:
        assert agent.stdin and agent.stdout
        agent.stdin.write(f"{text}\n".encode())
        assert await agent.stdout.readline() and await agent.stdout.readline()  # echo and reply

    timings = await time_conversations("The console", send_line)
    await agent.communicate(b"")
    return timings


async def benchmark_http(origin: str, token: str, model: InstantModelServer) -> dict[str, str]:
    headers = {"Authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:

        async def request_json(url: str, **body: object) -> Any:
            async with http.request("POST" if body else "GET", url, json=body or None) as response:
                return await response.json()

        async def send_dashboard_message(text: str) -> None:
            await request_json(f"{origin}/api/dashboard/chat", text=text)
            while (await request_json(f"{origin}/api/dashboard/chat"))["busy"]:
                await asyncio.sleep(0.002)

        baseline = await time_turns(
            lambda text: request_json(f"{model.origin}/v1/chat/completions", text=text)
        )
        timings = {"A bare request to the model": baseline}
        timings |= await time_conversations(
            "Webhook", lambda text: request_json(f"{origin}/webhook", message=text)
        )
        timings |= await time_conversations("The dashboard", send_dashboard_message)
        for view in ("overview", "genes", "tasks", "usage"):
            url = f"{origin}/api/dashboard/{view}"
            timings[f"The dashboard's {view}"] = await time_turns(lambda _: request_json(url))  # noqa: B023
        return timings


async def benchmark_mqtt(broker: Broker) -> dict[str, str]:
    async with client.create_client(broker.get_settings()) as connection:
        await connection.subscribe("moteclaw/shed/reply")

        async def send_prompt(text: str) -> None:
            command = {
                "id": next(_ids),
                "expires": int(time.time()) + 60,
                "op": "say",
                "text": text,
            }
            await connection.publish("moteclaw/shed/command", json.dumps(command), qos=1)
            assert json.loads((await anext(connection.messages)).payload)["ok"]

        return await time_conversations("MQTT", send_prompt)


async def benchmark_telegram(bot: FakeTelegramServer, scale: int) -> dict[str, str]:
    async def send_update(text: str | None, **fields: Any) -> None:
        bot.write(1, text, **fields)
        while "is long" in await asyncio.to_thread(bot.heard):
            pass

    async def send_attachment(caption: str) -> None:
        bot.files["notes"] = populated_node.generate_text(ATTACHMENT_BYTES * scale).encode()
        await send_update(
            None, caption=caption, document={"file_id": "notes", "file_name": "notes.txt"}
        )

    timings = await time_conversations("Telegram", send_update)
    return timings | {"Telegram, a file of 20 KB": await time_turns(send_attachment, send_update)}


@contextlib.asynccontextmanager
async def run_whatsapp_bridge() -> AsyncIterator[tuple[str, SendMessage]]:
    """Run a fake WhatsApp bridge. Yield its URL and a function that sends a message through it."""
    connected, replies = asyncio.Future[web.WebSocketResponse](), asyncio.Queue[object]()

    async def handle_websocket(request: web.BaseRequest) -> web.StreamResponse:
        await (socket := web.WebSocketResponse()).prepare(request)
        connected.set_result(socket)
        async for frame in socket:
            replies.put_nowait(frame)
        return socket

    async def send_frame(text: str) -> None:
        await (await connected).send_json({"type": "message", "from": "1", "content": text})
        await replies.get()

    await (runner := web.ServerRunner(web.Server(handle_websocket))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"ws://127.0.0.1:{runner.addresses[0][1]}", send_frame
    await runner.cleanup()


async def benchmark_interfaces(
    directory: Path, model: InstantModelServer, scale: int
) -> dict[str, str]:
    node = set_up_moteclaw(directory, model.origin + "/v1")
    populated_node.populate_node(directory, scale)
    config_editor.update_settings(config.DEFAULT_PROFILE, {"limits.calls_per_hour": 10_000})
    token, timings = (
        str(tokens.redeem_pairing_code(tokens.create_pairing_code())),
        await benchmark_console(node.variables),
    )
    async with run_whatsapp_bridge() as (url, send_whatsapp_message):
        with FakeTelegramServer() as bot, Broker(["shed"]) as broker:
            settings = {"whatsapp.bridge_url": url, "whatsapp.allow_from": ["1"]}
            settings |= {"ca_file": bot.ca_file, "mqtt.role": "owner"}
            config_editor.update_settings(
                config.DEFAULT_PROFILE, settings | bot.get_settings(1) | broker.get_settings("shed")
            )
            with run_gateway(node, {}) as gateway:
                assert gateway.stdout
                origin = gateway.stdout.readline().split()[2]
                timings = await benchmark_http(origin, token, model) | timings
                timings |= await benchmark_mqtt(broker)
                timings |= await benchmark_telegram(bot, scale)
                return timings | await time_conversations("WhatsApp", send_whatsapp_message)


def main() -> None:
    compile_packages()
    results = []
    for scale in populated_node.SCALES:
        with tempfile.TemporaryDirectory() as directory, InstantModelServer() as model:
            results.append(asyncio.run(benchmark_interfaces(Path(directory), model, scale)))
    print_row("A populated node", "usual size", "ten times")
    for name in results[0]:
        print_row("  " + name, results[0][name], results[1][name])


if __name__ == "__main__":
    main()
