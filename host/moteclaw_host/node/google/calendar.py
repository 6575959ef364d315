"""The `calendar` tool."""

import time
from datetime import UTC, date, datetime, timedelta
from urllib.parse import quote

from moteclaw import Fault
from moteclaw_host.node.google.api import UNTRUSTED_NOTICE, GoogleClient, Json, shorten_text

_PAGE_SIZE = 20
_MAX_EMPTY_PAGES = 5  # Google may return an empty page before further pages
_FIELDS = "nextPageToken,items(summary,start,end,location,description)"
_DAY, _HOUR_S = timedelta(1), 3600


async def run_tool(
    client: GoogleClient,
    action: str,
    start: str = "",
    end: str = "",
    query: str = "",
    calendar_id: str = "",
    page: str = "",
    **event: str,
) -> Json | str:
    name = calendar_id.strip() or "primary"
    if name != "primary" and ("@" not in name or len(name.split()) > 1):
        raise Fault("calendar_id is primary, or an id with an @ from the calendar's settings.")
    url = client.build_url("www.googleapis.com", f"/calendar/v3/calendars/{quote(name, '')}/events")
    first, last = _parse_date("start", start), _parse_date("end", end)
    if action == "list":
        if any(event.values()):
            raise Fault("To search, use query.")
        return await _list_events(client, url, first, last, query, page)
    return await _create_event(client, url, name, first, last, **event)


async def _list_events(
    client: GoogleClient, url: str, first: date | None, last: date | None, query: str, page: str
) -> Json:
    """List events. The default start is midnight, since every page must use the same times."""
    start_timestamp = _to_timestamp(
        client, first or date.fromisoformat(client.zone.format_iso(int(time.time()))[:10])
    )
    end_timestamp = _get_end_timestamp(client, start_timestamp, last) if last else None
    for _ in range(_MAX_EMPTY_PAGES):
        response = await client.get_json(
            url,
            timeMin=client.zone.format_iso(start_timestamp),
            timeMax=end_timestamp and client.zone.format_iso(end_timestamp),
            q=query,
            singleEvents=True,
            orderBy="startTime",
            maxResults=_PAGE_SIZE,
            pageToken=page,
            fields=_FIELDS,
        )
        if not (page := response.get("nextPageToken", "")) or response.get("items"):
            break
    events = [_summarize_event(client, event) for event in response.get("items", [])]
    return {"note": UNTRUSTED_NOTICE, "events": events} | ({"next_page": page} if page else {})


async def _create_event(
    client: GoogleClient,
    url: str,
    name: str,
    first: date | None,
    last: date | None,
    title: str = "",
    location: str = "",
    description: str = "",
) -> str:
    if not (first and title.strip()):
        raise Fault("To create, give title and start.")
    if last and type(first) is not type(last):
        raise Fault("Give start and end both as dates, or both with times.")
    start_timestamp = _to_timestamp(client, first)
    end_timestamp = (
        _get_end_timestamp(client, start_timestamp, last) if last else start_timestamp + _HOUR_S
    )
    if isinstance(first, datetime):
        start, end = client.zone.format_iso(start_timestamp), client.zone.format_iso(end_timestamp)
        if not (first.tzinfo or start.startswith(f"{first:%FT%R}")):
            raise Fault(f"There is no {first:%F %R} here: the clocks go forward then.")
        event: Json = {"start": {"dateTime": start}, "end": {"dateTime": end}}
        when = f"{datetime.fromisoformat(start):%A} {start} to {end}"
    else:
        last = last or first
        event = {"start": {"date": str(first)}, "end": {"date": str(last + _DAY)}}
        when = f"{first:%A} {first} to {last}, all day"
    text_fields = {
        "summary": " ".join(title.split()),
        "location": " ".join(location.split()),
        "description": description.strip(),
    }
    text_fields = {key: text for key, text in text_fields.items() if text}
    lines = [f"Calendar: {name}, of {client.account.email}", f"When: {when}"]
    lines += [f"{key.capitalize()}: {text}" for key, text in text_fields.items()]
    await client.post_with_approval(
        "\n".join(["Create this event?", *lines]), url, event | text_fields
    )
    return f"Created, for {when}."


def _summarize_event(client: GoogleClient, event: Json) -> Json:
    start, end = event["start"], event["end"]
    if "date" in start:  # Google's end is the day after the last
        times = start["date"], str(date.fromisoformat(end["date"]) - _DAY)
    else:
        timestamps = [
            _to_timestamp(client, datetime.fromisoformat(edge["dateTime"])) for edge in (start, end)
        ]
        times = client.zone.format_short(timestamps[0]), client.zone.format_short(timestamps[1])
    text_fields = {
        key: shorten_text(event[key], 300) for key in ("location", "description") if event.get(key)
    }
    return {
        "title": shorten_text(event.get("summary", "")),
        "start": times[0],
        "end": times[1],
    } | text_fields


def _parse_date(name: str, text: str) -> date | None:
    if not (text := text.strip().upper()):
        return None
    try:
        parsed = (date if len(text) <= len("2027-05-01") else datetime).fromisoformat(text)
        if 1970 < parsed.year < 3000:
            return parsed
    except ValueError:
        pass
    raise Fault(f"{name} must look like 2027-05-01 or 2027-05-01T18:30.")


def _to_timestamp(client: GoogleClient, when: date) -> int:
    """Return the Unix time at which `when` begins, in the profile's zone unless it has its own."""
    if not isinstance(when, datetime):
        when = datetime(when.year, when.month, when.day)
    if when.tzinfo:
        return int(when.timestamp())
    return client.zone.to_timestamp(int(when.replace(tzinfo=UTC).timestamp()))


def _get_end_timestamp(client: GoogleClient, start_timestamp: int, last: date) -> int:
    end_timestamp = _to_timestamp(client, last if isinstance(last, datetime) else last + _DAY)
    if end_timestamp <= start_timestamp:
        raise Fault("end must be after start, which is today unless you give it.")
    return end_timestamp
