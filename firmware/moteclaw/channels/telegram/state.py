"""Persists the Telegram channel's users and unanswered chats across a restart."""

from moteclaw import storage
from moteclaw.channels.telegram.protocol import RESTART_NOTICE
from moteclaw.errors import Fault
from moteclaw.net.url import parse_url
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.channels.telegram.channel import TelegramChannel


def restore_state(telegram: "TelegramChannel") -> None:
    """Initialize the attributes of `telegram` from the settings and from its file."""
    telegram.shares_connection = telegram.client is telegram.dispatcher.agent.client
    telegram.polled_at_ms = system.ticks_ms()
    if telegram.shares_connection:
        telegram.client.is_claimed = telegram.claim_poll
    telegram.outbox, telegram.recent_update_ids, telegram.pending_chats = [], [], []
    telegram.spool_classes = []
    url = telegram.dispatcher.agent.settings["telegram.url"]
    telegram.address = parse_url(url + "/bot")
    try:
        state = storage.load_document(telegram.path)
    except Fault as fault:
        print(fault)
        telegram.broadcast_to_owners(str(fault))
        return
    telegram.owners += [owner for owner in state.get("owners", ()) if owner not in telegram.owners]
    telegram.readers, telegram.recent_update_ids = state.get("readers", []), state.get("seen", [])
    telegram.pending_chats = list(set(state.get("open", ())))
    for chat in telegram.pending_chats:
        telegram.queue_message(chat, RESTART_NOTICE, is_reply=True)


def save_state(telegram: "TelegramChannel") -> bool:
    paired_owners = [owner for owner in telegram.owners if owner not in telegram.configured_owners]
    state = {
        "owners": paired_owners,
        "readers": telegram.readers,
        "seen": telegram.recent_update_ids,
        "open": telegram.pending_chats,
    }
    try:
        storage.save_document(telegram.path, state)
    except OSError:
        return False
    return True
