from moteclaw.errors import APPROVAL_REQUIRED, CORRECTABLE_CALL, NO_CODE, create_retry_fault
from moteclaw_host.common.remote_faults import parse_remote_fault


def test_fault_takes_code_from_reply():
    assert parse_remote_fault({"error": "x", "code": CORRECTABLE_CALL}).code == CORRECTABLE_CALL


def test_reply_without_code_is_correctable_only_with_retry_hint():
    retry_message = str(create_retry_fault("Wrong pin."))
    assert parse_remote_fault({"error": retry_message}).code == CORRECTABLE_CALL
    assert parse_remote_fault({"error": "Wrong pin."}).code == NO_CODE


def test_legacy_approval_message_gets_approval_required_code():
    reply = {"error": "That needs a yes, and another question is open."}
    assert parse_remote_fault(reply).code == APPROVAL_REQUIRED
