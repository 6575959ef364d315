"""Builds the device entries of a rules file."""


def build_device(name, kind, pin=None, **extra_fields):
    return {"name": name, "kind": kind, **extra_fields} | ({} if pin is None else {"pin": pin})
