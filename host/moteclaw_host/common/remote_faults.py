"""Converts the error reply of a board or node to a Fault."""

from collections.abc import Mapping
from typing import Any

from moteclaw.errors import APPROVAL_REQUIRED, CORRECTABLE_CALL, NO_CODE, Fault

# A reply from release 42be7af has no "code". Its "error" ends with one of these.
_LEGACY_CODES_BY_SUFFIX = {
    " Nothing was done. Correct the call and make it again.": CORRECTABLE_CALL,
    "That needs a yes, and another question is open.": APPROVAL_REQUIRED,
}


def parse_remote_fault(reply: Mapping[str, Any]) -> Fault:
    message = str(reply.get("error"))
    if isinstance(code := reply.get("code"), int):
        fault = Fault(message, code=code)
        if isinstance(rejections := reply.get("rejections"), list):
            fault.rejections = rejections
        return fault
    codes = (code for suffix, code in _LEGACY_CODES_BY_SUFFIX.items() if message.endswith(suffix))
    return Fault(message, code=next(codes, NO_CODE))
