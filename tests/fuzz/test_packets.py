"""Fuzzes MQTT against paho, DNS against dnspython, and NTP and serial frames by layout."""

import io
import json
import re
import struct
import zlib
from datetime import UTC, datetime, timedelta

import dns.exception
import dns.message
import dns.rrset
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from fuzz.harness import (
    REJECTED,
    check_cases,
    fuzz_target,
    mutate_input,
    run_on_micropython,
    split_chunks,
)
from moteclaw.mqtt.topics import MAX_COMMAND_BYTES

ARBITRARY_VALUES = (
    None,
    True,
    0,
    -1,
    2.5,
    10**30,
    "",
    "on",
    "/stop",
    "é" * 60,
    [],
    [[1]],
    {},
    {"a": 1},
)


class InMemoryPahoClient(paho.Client):
    """A paho client that reads from `incoming` and records its output in `written`."""

    def __init__(self, incoming=b""):
        super().__init__(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)
        self._sock = self.written = io.BytesIO()
        self._sock_recv, self._sock_send = io.BytesIO(incoming).read, self.written.write


def generate_publish_packet(rng, subtopic, payload, retained=False):
    client, properties = InMemoryPahoClient(), Properties(PacketTypes.PUBLISH)
    for name, value in rng.sample(
        (("UserProperty", ("k", "v" * 200)), ("ResponseTopic", "a/b"), ("CorrelationData", b"{")),
        rng.randrange(4),
    ):
        setattr(properties, name, value)
    client.publish(f"moteclaw/shed/{subtopic}", payload, 0, retained, properties)
    return client.written.getvalue()


def test_paho_publish_packets_are_parsed_into_requests():
    def generate_packets(rng):
        packets = []
        for _ in range(rng.randint(1, 3)):
            size = rng.choice((0, 90, MAX_COMMAND_BYTES - 40, 2000, 17_000)) + rng.randrange(60)
            command = json.dumps({"id": 7, "op": "status", "pad": "x" * size})
            subtopic, payload = rng.choice((("command", command), ("set/pump", "1" * size)))
            packets.append(generate_publish_packet(rng, subtopic, payload, rng.random() < 0.1))
        return (split_chunks(rng, b"".join(packets)),)

    def check_outcome(actual, chunks):
        client, received = InMemoryPahoClient(b"".join(chunks)), []
        client.on_message = lambda client, data, message: received.append(message)
        for _, request in actual:
            count = len(received)
            while len(received) == count:
                assert client._packet_read() in (paho.MQTT_ERR_SUCCESS, paho.MQTT_ERR_AGAIN)
            if (expected := received[-1]).retain or len(expected.payload) > MAX_COMMAND_BYTES:
                assert request is None
            elif expected.topic.endswith("/command"):
                assert request == json.loads(expected.payload) | {"v": 1, "id": None}
            else:
                assert request["arguments"] == {"name": "pump", "value": expected.payload.decode()}
        assert not client._sock_recv(1)

    fuzz_target("receive_mqtt", generate_packets, check_outcome, 150)


def generate_acknowledgement(rng):
    kind = rng.choice((PacketTypes.PUBACK, PacketTypes.SUBACK, PacketTypes.DISCONNECT))
    codes = [code for code, names in ReasonCode(kind, identifier=0).names.items()
             if any(kind in kinds for kinds in names.values())]  # fmt: skip
    code, properties = bytes([rng.choice(codes)]), Properties(kind)
    if rng.random() < 0.5:
        properties.ReasonString = "é" * rng.randint(1, 40)
    body = {
        PacketTypes.PUBACK: b"\0\1" + rng.choice((b"", code, code + properties.pack())),
        PacketTypes.SUBACK: b"\0\2" + properties.pack() + rng.choice((b"\0" + code, code + b"\0")),
        PacketTypes.DISCONNECT: code + rng.choice((b"", properties.pack())),
    }[kind]
    return bytes((kind << 4, len(body))) + body


def test_reason_codes_match_paho():
    def generate_valid(rng):
        return (split_chunks(rng, generate_acknowledgement(rng)),)

    def check_outcome(actual, chunks):
        client, codes = InMemoryPahoClient(data := b"".join(chunks)), []
        # paho ignores an acknowledgement unless a request with its packet id is pending.
        assert client.publish("events", qos=1).mid == 1
        assert client.subscribe([("command", 1), ("set/+", 1)]) == (paho.MQTT_ERR_SUCCESS, 2)
        client.on_publish = lambda client, data, number, code, properties: codes.append(code)
        client.on_subscribe = lambda client, data, number, some, properties: codes.extend(some)
        if data[0] >> 4 == PacketTypes.DISCONNECT:
            assert actual == REJECTED
        else:
            client._packet_read()
            failed = max(code.is_failure for code in codes)
            published = data[0] >> 4 == PacketTypes.PUBACK
            assert actual == (REJECTED if published and failed else [[published, failed]])

    fuzz_target("receive_mqtt", generate_valid, check_outcome, 150)


def test_mutated_packet_is_rejected_or_has_known_operation():
    def generate_mutated(rng):
        names = ("id", "v", "op", "step", "text", "name", "value", "tool", "arguments", "expires")
        operation = rng.choice(("say", "set", "call", "node", "rules", "status", "recall"))
        fields = {"id": rng.randrange(10**9), "op": operation, "text": "hi", "tool": "a"}
        fields |= {name: rng.choice(ARBITRARY_VALUES) for name in rng.sample(names, 2)}
        packet = generate_publish_packet(rng, "command", json.dumps(fields))
        corrupted = packet[:2] + mutate_input(rng, packet[2:])[: len(packet) - 2].ljust(
            len(packet) - 2
        )
        others = mutate_input(rng, packet), mutate_input(rng, generate_acknowledgement(rng))
        return (split_chunks(rng, rng.choice((packet, corrupted, *others))),)

    def check_outcome(actual, chunks):
        for _, request in [] if actual == REJECTED else actual:
            if isinstance(request, dict):
                known = ("say", "node", "rules", "status", "recall")
                assert request["v"] == 1 and request["op"] in known

    # as `loads` does
    fuzz_target(
        "receive_mqtt", generate_mutated, check_outcome, 600, may_differ=lambda chunks: True
    )


def test_unknown_topic_is_rejected():
    packets = [([b"\x30\4\0\1%c\0" % byte],) for byte in b"a\xff"]
    assert run_on_micropython("receive_mqtt", packets) == [[[None, None]]] * 2


def test_published_packet_matches_paho():
    def generate_message(rng):
        size = rng.choice((0, 100, 490, 16_350)) + rng.randrange(40)
        topic, qos, retained = "a/" + "b" * rng.randrange(40), *rng.choices((0, 1), k=2)
        payload = rng.randbytes(size)
        return topic, rng.choice(([payload], split_chunks(rng, payload))), qos, retained

    def check_outcome(actual, topic, chunks, qos, retained):
        client = InMemoryPahoClient()
        client.publish(topic, b"".join(chunks), qos, retained)
        assert actual == client.written.getvalue()

    fuzz_target("publish_mqtt", generate_message, check_outcome, 100)


def generate_dns_reply(rng):
    host = name = rng.choice(("a.test", "API.example.test", "x" * 63 + ".b.test", "c.test."))
    reply = dns.message.make_response(dns.message.make_query(host, "A", id=0))
    reply.set_rcode(rng.choice((0,) * 8 + (2, 3)))

    def create_record(kind, *values):
        owner = name.rstrip(".") + "."
        return dns.rrset.from_text(owner, rng.randrange(1 << 31), "IN", kind, *values)

    for step in range(rng.randrange(3)):
        reply.answer.append(create_record("CNAME", alias := f"edge{step}.cdn.test."))
        name = alias
    reply.answer += [create_record("TXT", "abc"), create_record("AAAA", "::1")][
        : rng.choice((0, 0, 2))
    ]
    addresses = [".".join(map(str, rng.randbytes(4))) for _ in range(rng.randrange(4))]
    reply.answer += [create_record("A", *addresses)] if addresses and not reply.rcode() else []
    name = "ns.test"
    reply.additional += [create_record("A", "192.0.2.53")] * rng.randrange(2)
    return host, reply.to_wire(want_shuffle=False)


def parse_with_dnspython(host, data):
    """Return the first A record in the answers, trusting the server to have resolved CNAMEs."""
    reply = dns.message.from_wire(data, one_rr_per_rrset=True, ignore_trailing=True)
    if not dns.message.make_query(host, "A", id=0).is_response(reply) or reply.rcode():
        return ""
    addresses = [
        rrset[0].address for rrset in reply.answer if (rrset.rdtype, rrset.rdclass) == (1, 1)
    ]
    return "".join(addresses[:1])


def test_dns_reply_matches_dnspython():
    def check_outcome(actual, host, data):
        assert actual == [
            parse_with_dnspython(host, data),
            dns.message.make_query(host, "A").to_wire()[2:],
        ]

    fuzz_target("parse_dns_reply", generate_dns_reply, check_outcome, 200)


def test_mutated_dns_reply_never_yields_wrong_address():
    def generate_mutated(rng):
        host, data = generate_dns_reply(rng)
        if rng.random() < 0.05:
            return mutate_input(rng, host), data
        index = rng.randrange(len(data))
        flipped = data[:index] + bytes([data[index] ^ 1 << rng.randrange(8)]) + data[index + 1 :]
        return host, rng.choice((flipped, mutate_input(rng, data)))

    def check_outcome(actual, host, data):
        try:
            assert actual[0] in ("", host, parse_with_dnspython(host, data)), parse_with_dnspython(
                host, data
            )
        except dns.exception.DNSException:  # the mutation may follow the address
            assert actual[0] in ("", host) or bytes(map(int, actual[0].split("."))) in data

    fuzz_target("parse_dns_reply", generate_mutated, check_outcome, 600)


def test_ntp_reply_is_accepted_only_if_sntp_checks_pass():
    """A reply from a server whose clock was never set is also rejected."""
    layout = struct.Struct("!BB22xQ8xII")

    def generate_reply(rng):
        fields = [0x24, 2, 0, rng.getrandbits(32), rng.getrandbits(32)]
        index = rng.randrange(8)
        if index < 5:
            fields[index] = rng.choice((0, 15, 16, rng.getrandbits(8)))
        data = layout.pack(*fields)
        return (rng.choice((data,) * 5 + (mutate_input(rng, data),)),)

    def check_outcome(actual, data):
        head, stratum, origin, seconds, _ = layout.unpack(data) if len(data) == 48 else [0] * 5
        expected_time = datetime(1900, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
        if expected_time.year < 1970:  # the NTP era rolls over in 2036
            expected_time += timedelta(seconds=1 << 32)
        is_valid = head >> 6 < 3 and head & 7 == 4 and 0 < stratum < 16 and seconds and not origin
        assert actual == (
            expected_time.timestamp() if is_valid and expected_time.year >= 2026 else REJECTED
        )

    fuzz_target("parse_ntp_reply", generate_reply, check_outcome, 600)


def test_regression_invalid_dns_and_ntp_replies_are_rejected():
    def assert_no_address(actual, *case):
        assert actual[0] == ""

    head, question = b"\0\0\x81%c\0\1\0\1\0\0\0\0", b"\1a\0\0\1\0\1"
    record = b"\xc0\x0c\0\1\0%c\0\0\0\0\0\4\1\2\3\4"
    failure, other_class = (
        head % code + question + record % kind for code, kind in ((2, 1), (0, 3))
    )
    check_cases(
        "parse_dns_reply",
        [("a", failure), ("a", other_class), ("a" * 300, failure)],
        assert_no_address,
    )
    stamps = ((b"\x24\2", 0), (b"\x24\2", 2_208_988_860), (b"\x24\x10", 4 * 10**9))  # none, 1970
    replies = [(start.ljust(40, b"\0") + struct.pack("!II", index, 0),) for start, index in stamps]
    assert run_on_micropython("parse_ntp_reply", replies) == [REJECTED] * 3


def build_frames(data):
    ends = [min(end, len(data)) for end in range(224, len(data) + 224, 224)]
    return [
        b"#%c%08x%s\x1f"
        % (b"+."[end == len(data)], zlib.crc32(data[:end]), data[index * 224 : end])
        for index, end in enumerate(ends)
    ]


def generate_request(rng):
    return {"text": "".join(rng.choices("a🌱\n\r\x1e\x1f\x03", k=rng.randrange(300)))}


def test_frames_match_layout_and_contain_no_control_characters():
    def generate_valid(rng):
        return (generate_request(rng),)

    def check_outcome(actual, message):
        data = json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode()
        assert actual == [b"\x1e%s\n" % frame for frame in build_frames(data)]
        assert all(re.fullmatch(b"\x1e[^\0-\x1f]{,252}\x1f\n", frame) for frame in actual)

    fuzz_target("pack_frames", generate_valid, check_outcome, 100)


def test_corrupt_message_is_dropped_and_retransmission_is_delivered():
    def generate_transmissions(rng):
        invalid_payloads = (b"[" * 2000, b"1" * 2100, b"[]", b"null", b'"\xff"')
        data = rng.choice((json.dumps(generate_request(rng)).encode(),) * 20 + invalid_payloads)
        corrupted = build_frames(data)
        index = rng.randrange(len(corrupted))
        mutated_frame = mutate_input(rng, corrupted[index][:-1]) + b"\x1f"
        corrupted[index : index + 1] = rng.choice(
            ([], [mutated_frame] * (mutated_frame != corrupted[index]), [b""])
        )
        return ([*corrupted, b"whole from here", *build_frames(data)],)

    def check_outcome(actual, lines):
        acknowledged, requests, errors = actual
        whole = lines[lines.index(b"whole from here") + 1 :]
        data = b"".join(frame[10:-1] for frame in whole)
        assert acknowledged[-len(whole) :] == [frame[2:10] for frame in whole]
        if data.startswith(b"{") and len(data) <= 2048:
            assert (requests, errors) == ([json.loads(data) | {"chat": "console:local"}], 0)
        else:
            assert (requests, errors) == ([], 1)

    fuzz_target("receive_frames", generate_transmissions, check_outcome, 300)
