"""Encodes values as JSON that both interpreters decode identically, whatever bytes they hold."""

from binascii import hexlify, unhexlify


def encode_value(value):
    if isinstance(value, (list, tuple)):
        return [encode_value(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [encode_value(pair) for pair in value.items()]}
    if isinstance(value, float):
        return {"float": repr(value)}
    if isinstance(value, str):
        return {"str": hexlify(value.encode("utf-8", "surrogatepass")).decode()}
    return {"bytes": hexlify(value).decode()} if isinstance(value, (bytes, bytearray)) else value


def decode_value(value):
    if isinstance(value, list):
        return [decode_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, inner),) = value.items()
    if kind == "dict":
        return {key: item for key, item in decode_value(inner)}
    if kind == "float":
        return float(inner)
    return unhexlify(inner) if kind == "bytes" else unhexlify(inner).decode("utf-8", "replace")
