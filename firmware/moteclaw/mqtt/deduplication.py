"""Ensures that a command runs at most once and only before it expires, across restarts."""

from binascii import crc32

from moteclaw import storage
from moteclaw.errors import Fault
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.mqtt.topics import Fields

MAX_TTL_S = 600  # the maximum time until a command expires
_SHORT_TTL_S = 120
_MAX_RECORDED_IDS = 32


def record_if_new(path: str, fields: "Fields") -> bool:
    """Persist the command's id and return True, or False for a duplicate. Raise Fault if invalid.

    Recent ids are stored with their expiry times. `floor` is the latest expiry among evicted ids:
    a command that expires no later may be one of them.
    """
    if not system.is_clock_set():
        raise Fault("The clock is not set, so the expiry of a command cannot be checked.")
    now, expires = system.get_unix_time(), fields.get("expires")
    try:
        state = storage.load_document(path)
    except Fault:  # any unexpired command may have run
        state = {"floor": now + MAX_TTL_S}
        _save_state(path, state)
    executed, id_hash = state.get("done", []), crc32(str(fields["id"]).encode())
    if id_hash in [entry[1] for entry in executed]:
        return False
    if type(expires) is not int:
        raise Fault(f"A command needs expires, in whole Unix seconds, such as {now + 60}.")
    if not now <= expires <= now + MAX_TTL_S:
        problem = "has expired" if expires < now else f"expires over {MAX_TTL_S} s from now"
        raise Fault(f"The command {problem}, so it was not run. The time here is {now}.")
    floor = state.get("floor", 0)
    floor *= floor <= now + MAX_TTL_S  # a later floor was written with a wrong clock
    if expires <= floor:
        raise Fault(f"The command may have run before. A new command must expire after {floor}.")
    long_lived_count = len([entry for entry in executed if entry[0] > now + _SHORT_TTL_S])
    if (
        expires > now + _SHORT_TTL_S
        and long_lived_count >= _MAX_RECORDED_IDS * system.MEMORY_SCALE // 2
    ):
        # Evicting one would raise `floor`, and reject all other commands until it expires.
        raise Fault(
            f"Too many commands have yet to expire. Let this one expire in {_SHORT_TTL_S} s."
        )
    executed.append([expires, id_hash])
    if len(executed) > _MAX_RECORDED_IDS * system.MEMORY_SCALE:
        executed.sort()
        floor = max(floor, executed.pop(0)[0])
    _save_state(path, {"floor": floor, "done": executed})
    return True


def _save_state(path: str, state: "Fields") -> None:
    try:
        storage.save_document(path, state)
    except OSError:
        raise Fault("The command could not be recorded, so it was not run. Delete some files.")
