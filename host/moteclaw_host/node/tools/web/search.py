"""The `web_search` tool: Brave Search if it has a key, otherwise DuckDuckGo."""

import html
import json
import re
import tempfile
from pathlib import Path
from typing import TypedDict

from yarl import URL
lazy import certifi
lazy from ddgs import DDGS
lazy from ddgs.exceptions import DDGSException

from moteclaw import Fault
from moteclaw_host.common import offload
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools.web import client

_MAX_QUERY_CHARS = 400  # Brave's limit
_BRAVE_ERRORS_BY_STATUS = {
    **dict.fromkeys((401, 403, 422), "refused the key or the query. Check web.brave_key"),
    429: "is over its rate limit or quota. Try later",
}


class SearchResult(TypedDict):
    """A dict, because it is returned from a subprocess as JSON."""

    title: str
    url: str
    excerpt: str


async def search_web(profile: Profile, query: str, count: int = 0) -> str:
    if not 0 < len(query := query.strip()) <= _MAX_QUERY_CHARS:
        raise Fault(f"query must have 1 to {_MAX_QUERY_CHARS} characters.")
    count = min(max(count or profile.settings["web.max_results"], 1), 10)
    if profile.settings["web.brave_key"]:
        results = await _search_brave(profile, query, count)
    else:
        proxy = client.get_proxy_url(profile, URL("https://html.duckduckgo.com"))
        arguments = query, count, proxy, profile.settings["ca_file"]
        results = await offload.run_in_subprocess(
            search_duckduckgo, *arguments, description="The search", timeout_s=30
        )
    rows = (
        f"{number}. {result['title']}\n{result['url']}\n{result['excerpt']}"
        for number, result in enumerate(results[:count], 1)
    )
    return "\n\n".join(rows) or "Nothing was found."


def search_duckduckgo(
    query: str, count: int, proxy: str | None, ca_file: str
) -> list[SearchResult]:
    try:
        with tempfile.NamedTemporaryFile(suffix=".pem") as bundle:  # DDGS takes one CA file
            files = filter(None, (certifi.where(), ca_file))
            bundle.write(b"\n".join(Path(file).expanduser().read_bytes() for file in files))
            bundle.flush()
            engine = DDGS(proxy, timeout=10, verify=bundle.name)
            rows = engine.text(query, max_results=count, backend="duckduckgo")
    except DDGSException:
        raise Fault(
            "DuckDuckGo found nothing, could not be reached, or is refusing us for now. "
            "Try other words; for steadier searches the owner can set web.brave_key."
        ) from None
    return [SearchResult(title=row["title"], url=row["href"], excerpt=row["body"]) for row in rows]


async def _search_brave(profile: Profile, query: str, count: int) -> list[SearchResult]:
    url = URL(profile.settings["web.brave_url"]).with_query(q=query, count=count)
    api_key = profile.settings["web.brave_key"]
    headers = {"Accept": "application/json", "X-Subscription-Token": api_key}
    response = await client.send_request(profile, str(url), headers=headers, is_configured_url=True)
    if response.status != 200:
        error_message = _BRAVE_ERRORS_BY_STATUS.get(response.status, "failed. Try later")
        raise Fault(f"Brave Search {error_message} (status {response.status}).")
    try:
        rows = (json.loads(response.body).get("web") or {}).get("results", [])
        return [
            SearchResult(
                title=_strip_markup(row["title"]),
                url=row["url"],
                excerpt=_strip_markup(row.get("description") or ""),
            )
            for row in rows
        ]
    except ValueError, AttributeError, KeyError, TypeError:
        raise Fault("The response is not from Brave Search. Check web.brave_url.") from None


def _strip_markup(markup: str) -> str:
    return html.unescape(re.sub(r"</?strong>", "", markup))
