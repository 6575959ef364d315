"""The notification queue. A channel gets the next notification when its outbox is empty."""

from moteclaw import timezone
from moteclaw.codec.text import truncate_text
from moteclaw.errors import Fault
from moteclaw.runtime import system
from moteclaw.storage import quarantine_file, read_records, write_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from moteclaw.reflex.engine import Engine

LEVEL_TRANSIENT, LEVEL_PERSISTENT, LEVEL_CRITICAL = 0, 1, 2  # RAM; flash until sent; until /ack
# A notification is a list. _CREATED_AT is uptime, _SENT_TO lists channels, _DUE_AT is engine time.
_TEXT, _LEVEL, _RECIPIENT, _UNIX_TIME, _CREATED_AT, _SENT_TO, _DUE_AT = range(7)
_FILE = "notices.jsonl"
_MAX_COUNT = 12
_MAX_TOTAL_BYTES = 2000  # of text
_REPEAT_MS = 1_800_000
_RETRY_MS = 15_000


def enqueue_notification(
    engine: "Engine", text: str, level: int = LEVEL_TRANSIENT, recipient: str = ""
) -> None:
    """Queue a notification. If the queue is full, drop the oldest one of the lowest level."""
    queue, scale = engine.notifications, system.MEMORY_SCALE
    text = truncate_text(text, 400 * scale)
    if level == LEVEL_CRITICAL and any([notification[_TEXT] == text for notification in queue]):
        return
    uptime_ms = engine.time_origin_ms + engine.now_ms
    queue.append([text, level, recipient, _get_unix_time(), uptime_ms, [], 0])
    while (
        len(queue) > _MAX_COUNT * scale
        or sum([len(n[_TEXT]) for n in queue]) > _MAX_TOTAL_BYTES * scale
    ):
        levels = [notification[_LEVEL] for notification in queue]
        engine.log_event(
            "notice", "dropped", truncate_text(queue.pop(levels.index(min(levels)))[_TEXT], 40)
        )
    if level:
        _save_notifications(engine)
    engine.call_soon(deliver_notifications)


async def deliver_notifications(engine: "Engine") -> None:
    """Pass due notifications to idle channels, and schedule the next delivery."""
    channels: Sequence[Any] = engine.context.channels  # with optional attributes
    has_sent = False
    for notification in list(engine.notifications):
        if notification[_DUE_AT] > engine.now_ms or not channels:
            continue
        channel_name, _, chat = notification[_RECIPIENT].partition(":")
        recipient_channels = [
            channel for channel in channels if getattr(channel, "name", None) == channel_name
        ]
        is_delivered = True
        for channel in recipient_channels or channels:
            if _has_pending_messages(channel) or (
                getattr(channel, "supports_pairing", False) and not channel.owners
            ):
                is_delivered = False
            elif channel not in notification[_SENT_TO]:
                notification[_SENT_TO].append(channel)
                text = _format_notification(engine, notification)
                await (
                    channel.send(chat, "notice", text)
                    if recipient_channels
                    else channel.notify("notice", text)
                )
                has_sent, is_delivered = True, is_delivered and not _has_pending_messages(channel)
        # A disconnected channel must not block the repeats on other channels.
        if notification[_LEVEL] == LEVEL_CRITICAL and notification[_SENT_TO]:
            created_at = notification[_CREATED_AT] - engine.time_origin_ms
            if is_delivered or engine.now_ms - max(created_at, notification[_DUE_AT]) > _REPEAT_MS:
                notification[_SENT_TO:] = [
                    [
                        c
                        for c in notification[_SENT_TO]
                        if not is_delivered and _has_pending_messages(c)
                    ],
                    0,
                ]
                notification[_DUE_AT] = engine.now_ms + _REPEAT_MS * is_delivered
        elif is_delivered and notification in engine.notifications:
            engine.notifications.remove(notification)
            if notification[_LEVEL]:
                _save_notifications(engine)
    delays_ms = [
        max(notification[_DUE_AT] - engine.now_ms, _RETRY_MS)
        for notification in engine.notifications
    ]
    engine.next_delivery_at = engine.now_ms + (
        1000 if has_sent or not channels else min(delays_ms + [_REPEAT_MS])
    )
    engine.request_step()


def acknowledge_alerts(engine: "Engine") -> str:
    alerts = [
        notification
        for notification in engine.notifications
        if notification[_LEVEL] == LEVEL_CRITICAL
    ]
    for alert in alerts:
        engine.notifications.remove(alert)
    if not alerts:
        return "No alert is waiting."
    _save_notifications(engine)
    return "\n".join(["Acknowledged:"] + [alert[_TEXT] for alert in alerts])


def restore_notifications(engine: "Engine") -> None:
    path = engine.state_directory + _FILE
    try:
        for record in read_records(path):
            engine.notifications.append(
                [record["name"], record["level"], record["to"], record["time"], -1, [], 0]
            )
    except (Fault, KeyError):
        kept_path = quarantine_file(path)
        engine.queue_notification(f"{path} was damaged and is kept as {kept_path}.")


def _has_pending_messages(channel: "Any") -> bool:
    return bool(getattr(channel, "outbox", ()))


def _get_unix_time() -> int:
    return system.get_unix_time() if system.is_clock_set() else 0


def _format_notification(engine: "Engine", notification: "list[Any]") -> str:
    text, level, _, timestamp, created_at = notification[:_SENT_TO]
    age_s = (engine.time_origin_ms + engine.now_ms - created_at) // 1000
    if timestamp := timestamp or (
        created_at >= 0 and _get_unix_time() and _get_unix_time() - age_s
    ):
        time_text = timezone.get_time_zone(engine.context.settings).format_short(timestamp)
    else:
        time_text = (
            "before the last restart"
            if created_at < 0
            else age_s >= 60 and f"{age_s // 60} min ago"
        )
    text = f"{text} ({time_text})" if time_text else text
    return f"ALERT: {text} /ack stops this repeating." if level == LEVEL_CRITICAL else text


def _save_notifications(engine: "Engine") -> None:
    records = [
        {
            "name": notification[_TEXT],
            "level": notification[_LEVEL],
            "to": notification[_RECIPIENT],
            "time": notification[_UNIX_TIME],
        }
        for notification in engine.notifications
        if notification[_LEVEL]
    ]
    try:
        write_records(engine.state_directory + _FILE, records, engine.context.commit_file)
    except (OSError, MemoryError):  # they can still be sent
        pass
