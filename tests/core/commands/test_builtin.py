"""The routing of slash commands."""

from support.faults import call_catching_fault


def test_every_command_in_help_has_a_handler(mote):
    names = [line.split()[0] for line in mote.say("/help").splitlines() if line.startswith("/")]
    assert {"/status", "/read", "/time"} <= set(names)
    for name in names:
        reply = str(call_catching_fault(mote.say, name))
        assert "There is no command" not in reply
        assert not reply.startswith("Failed:")
