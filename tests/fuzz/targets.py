"""Fuzz targets: each parser as a function of plain values.

`targets.py NAME` runs one on each line of input, on either interpreter. A target may raise only
the exception types that the parser's callers catch.
"""
# ruff: noqa: B905, E402, RUF005

import gc
import json
import sys

import serialization

from moteclaw.net import micro
from moteclaw.runtime import system


class Stub:
    def __init__(self, **members):
        for name, value in members.items():
            setattr(self, name, value)


# Replace the modules that import `network` and `machine`, which only a board has.
_station = Stub(ifconfig=lambda: ["192.0.2.1"] * 4, isconnected=lambda: True)
micro.wifi = sys.modules["moteclaw.net.micro.wifi"] = Stub(get_station=lambda: _station)
micro.rtc = sys.modules["moteclaw.net.micro.rtc"] = _rtc = Stub()

system.MEMORY_SCALE = 1  # a board's limits, on CPython too
system.has_spare_heap = True

from moteclaw import Fault, timezone
from moteclaw.channels import frames
from moteclaw.codec import json_parser, spool, text
from moteclaw.mqtt import client as client_module
from moteclaw.mqtt import command_handler
from moteclaw.net import event_stream, http_parser, url
from moteclaw.net.micro import dns, ntp, udp
from moteclaw.reflex import binding, clock, cron, device_info, lexer, operands, rule, satisfiability
from moteclaw.reflex.expression_parser import format_expression, parse_expression
from moteclaw.reflex.validation import parse_automation
from moteclaw.settings import loader
from moteclaw.timezone import parse_timestamp

# On MicroPython, `import moteclaw` has already bound the real modules.
dns.wifi = ntp.wifi = micro.wifi
ntp.rtc = _rtc

TARGETS = {}


def register_target(*expected_errors):
    def register_target(function):
        TARGETS[function.__name__] = function, expected_errors
        return function

    return register_target


def run_coroutine(coroutine):
    """Run a coroutine that never suspends, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("the coroutine suspended")


@register_target(ValueError)
def parse_http(chunks):
    """Parse a response as the HTTP client does. The connection closes after the last chunk."""
    parser, body = http_parser.HttpResponse(), b""
    for chunk in chunks + [b""]:
        if chunk or not parser.is_complete:
            body += parser.feed(chunk)
    if not parser.is_complete:
        raise ValueError("the response is incomplete")
    return parser.status, body, parser.keep_alive, parser.headers.get("retry-after")


@register_target(ValueError)
def parse_event_stream(chunks):
    stream = event_stream.EventDecoder(True, lambda name: name != b"ping", json_parser.JsonParser)
    return [value for chunk in chunks + [b""] for value in stream.feed(chunk)]


@register_target(ValueError)
def parse_json_stream(chunks, keys, whole, spooled):
    store = spool.Spool()
    parser = json_parser.JsonParser(
        (lambda: store) if spooled else None, " ".join(keys), " ".join(whole)
    )
    try:
        for chunk in chunks:
            parser.feed(chunk)
        return _inline_blobs(parser.close())
    finally:
        store.close()


def _inline_blobs(value):
    if isinstance(value, dict):
        return {_inline_blobs(key): _inline_blobs(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_inline_blobs(item) for item in value]
    return "".join(list(value.iter_text())) if isinstance(value, spool.Blob) else value


@register_target(ValueError)
def parse_json(data):
    return text.load_json(data)


@register_target()
def escape_text(string, limit):
    return (escaped := text.escape_json(string, limit)), text.unescape_json(escaped)


@register_target(ValueError)
def parse_url(string):
    address = url.parse_url(string)
    return list(address.origin), address.authority, address.path


def _create_mqtt_client(chunks):
    sent = []

    async def receive_chunk(size):
        chunk = chunks.pop(0) if chunks else b""
        if chunk[size:]:
            chunks.insert(0, chunk[size:])
        return chunk[:size]

    async def send_chunk(data):
        sent.append(bytes(data))

    dispatcher = Stub(agent=Stub(settings={"mqtt.role": "owner"}), running_ids={})
    dispatcher.engine, dispatcher.apply_safe_command = None, bool
    client = client_module.MqttClient(Stub(dispatcher=dispatcher), "epoch")
    client.connection = Stub(receive=receive_chunk, send=send_chunk)
    client.deadline = Stub(set_timeout=lambda *limit: None)
    return client, sent


@register_target(Fault, OSError)
def receive_mqtt(chunks):
    """Return the outcome of each packet, until the connection closes at a packet boundary."""
    client, outcomes = _create_mqtt_client(chunks)[0], []
    while chunks:
        kind, body = run_coroutine(client.read(1))[0], run_coroutine(client.read_packet_body())
        if kind >> 4 == 3:
            reply, request = command_handler.prepare_request(client, body, kind & 1)
            outcomes.append([reply["id"], request and dict(request, id=None)])
        else:
            client.unacknowledged, client.error_message = "a/topic", ""
            run_coroutine(client._handle_packet(kind, body))
            outcomes.append([client.unacknowledged is None, bool(client.error_message)])
    return outcomes


@register_target()
def publish_mqtt(topic, chunks, qos, retained):
    client, sent = _create_mqtt_client([])
    run_coroutine(client.publish((topic, chunks, qos, retained)))
    return b"".join(sent)


@register_target()
def receive_frames(lines):
    """Return the acknowledgements, the dispatched requests and the count of error replies."""
    written, requests, tasks = [], [], []

    async def write(chunks):
        written.extend(chunks)

    async def handle_request(request, watch=None):
        requests.append(request)
        return {"ok": True}

    system.spawn = tasks.append
    dispatcher = Stub(handle_request=handle_request, handle_spooled_request=handle_request)
    endpoint = frames.FrameEndpoint(Stub(max_text_bytes=1024, write=write, dispatcher=dispatcher))
    for line in lines:
        run_coroutine(endpoint.receive(line))
        while tasks:
            run_coroutine(tasks.pop())
    acknowledged = [frame[3:11] for frame in written if frame[2:3] == b"!"]
    return acknowledged, requests, len([frame for frame in written if b'"error"' in frame])


@register_target()
def pack_frames(message):
    return list(frames.encode_frames(message))


def _stub_network(reply):
    """Make `reply(query)` the only datagram received. Return the list of sent queries."""
    queries = []

    async def send_request(address, port, packet, is_valid_reply):
        queries.append(packet)
        return reply(packet) if is_valid_reply(reply(packet)) else b""

    udp.send_request = send_request
    return queries


@register_target()
def parse_dns_reply(host, reply):
    """Resolve `host`. The id in `reply` is XORed with the query's id, so 0 matches."""
    queries = _stub_network(
        lambda query: bytes([a ^ b for a, b in zip(query, reply[:2])]) + reply[2:]
    )
    address = run_coroutine(
        dns.resolve_host(Stub(settings={"wifi.ssid": "home"}, dns_cache={}), host)
    )
    return address, queries and queries[0][2:]


@register_target(Fault)
def parse_ntp_reply(reply):
    """Set the time. The origin in `reply` is XORed with the query's timestamp, so 0 matches."""
    times = []

    def build_reply(query):
        return reply[:24] + bytes([a ^ b for a, b in zip(query[40:], reply[24:32])]) + reply[32:]

    async def resolve_host(network, host):
        return "192.0.2.1"

    _stub_network(build_reply)
    dns.resolve_host = resolve_host
    _rtc.adjust_clock = lambda network, now: times.append(now)
    run_coroutine(ntp.sync_clock(Stub(settings={"ntp.servers": ("a",)}, log=len, failure_count=0)))
    return times[0]


def _create_device(value, highest=0):
    problem = "failed" * (value is None)
    return Stub(read=lambda: value, highest=highest, unit="%", problem=problem)


@register_target(Fault)
def evaluate_condition(source, values):
    devices = {name: _create_device(value) for name, value in values.items()}
    code = parse_automation({"when": source, "then": []}, devices)[0]["when"]
    for name in ("time", "day"):
        devices[name] = clock.ClockOperand(name)
        devices[name].value = values.get(name)
    engine = Stub(devices=devices, clock=Stub(**devices), call_soon=lambda *call: None)
    return rule.evaluate_condition(binding.bind_code(engine, code, {}))


@register_target(Fault)
def evaluate_expression(source, values):
    devices = {name: _create_device(value) for name, value in values.items()}
    engine = Stub(devices=devices, call_soon=lambda *call: None)
    parse_expression(source, devices)
    return operands.create_expression(engine, format_expression(source)).read()


@register_target(Fault)
def find_contradiction(rule_record, device_records):
    devices = {}
    for record in device_records:
        kind = Stub(highest=0, unit="", is_setpoint=False, measures=(), addresses=())
        kind.max_raw_value = int(record["kind"] == "button")
        domain = device_info.compute_domain(record, kind)
        devices[lexer.get_short_name(record)] = device_info.create_device_info(record, kind, domain)
    return satisfiability.find_contradiction(rule_record, devices, True)


@register_target(Fault)
def parse_action(source):
    devices = {
        "pump": _create_device(0, 1),
        "fan": _create_device(0, 100),
        "soil": _create_device(0),
    }
    return parse_automation({"then": [source]}, devices)[0]["then"]


@register_target(Fault)
def list_cron_runs(expression, rule, timestamp):
    zone, runs = timezone.TimeZone(rule), [timestamp]
    for _ in range(3):
        runs.append(cron.get_next_run(expression, zone, runs[-1]))
    return runs[1:]


@register_target(Fault)
def parse_date(source, rule, now):
    return parse_timestamp(source, timezone.TimeZone(rule), now)


@register_target(ValueError)
def convert_timestamps(rule, timestamps, name=""):
    """Return each timestamp's local time, and when the wall clock first shows that number."""
    local_zone = timezone.TimeZone(rule)
    return [
        [local_zone.format_iso(timestamp), local_zone.to_timestamp(timestamp)]
        for timestamp in timestamps
    ]


@register_target()
def parse_settings_file(data):
    with open("config.json", "wb") as file:
        file.write(data)
    try:
        return loader.validate_settings(loader.read_settings_file("config.json"), "config.json"), ""
    except Fault as fault:
        return None, str(fault)


@register_target()
def measure_heap_growth(name, start, filler):
    """Return a parser's peak heap growth while it reads `start` and then 40 KB of `filler`."""
    store = spool.Spool()
    parser = json_parser.JsonParser(lambda: store, "a", "w")
    stream = event_stream.EventDecoder(True, bool, lambda: parser)
    feed = {
        "http": http_parser.HttpResponse().feed,
        "events": lambda data: list(stream.feed(data)),
        "json": parser.feed,
        "frames": frames.FrameAssembler(2048).feed,
    }[name]
    heap_range, crc = [], 0
    for count in range(40_000 // len(filler)):
        chunk = filler.replace(b"####", b"%04d" % count) if count else start
        if name == "frames":
            chunk = b"#+%08x%s\x1f" % ((crc := frames.crc32(chunk, crc)), chunk)
        try:
            feed(chunk)
        except ValueError:
            break
        finally:
            gc.collect()
            used = gc.mem_alloc()
            heap_range = [heap_range[0], max(heap_range[1], used)] if heap_range else [used, used]
    store.close()
    return heap_range[1] - heap_range[0]


def main(name):
    function, expected_errors = TARGETS[name]
    while line := sys.stdin.readline():
        try:
            outcome = [
                "returned",
                serialization.encode_value(function(*serialization.decode_value(json.loads(line)))),
            ]
        except Exception as error:
            outcome = [
                "rejected" if isinstance(error, expected_errors) else "raised",
                type(error).__name__,
            ]
        print(json.dumps(outcome))


main(sys.argv[1])
