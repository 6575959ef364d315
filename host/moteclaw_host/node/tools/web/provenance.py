"""Checks where a URL came from. A URL that the model composed can leak data that it has read."""

import contextlib
import re
from collections.abc import Iterator

from yarl import URL

from moteclaw.codec.text import unescape_json
from moteclaw_host.node.base.context import ConversationContext

_WEB_TOOLS = ("web_search", "web_fetch", "http_request_json")  # other tools can echo the model
_TOKEN_PATTERN = re.compile(r'[^\s"<>\\]+')


def is_supplied_url(conversation: ConversationContext, url: URL) -> bool:
    """Return whether a user or a web result in `conversation` contains exactly this URL."""
    expected = _normalize_url(url)
    tokens = (
        token for text in _iter_source_texts(conversation) for token in _TOKEN_PATTERN.findall(text)
    )
    return any(expected in _iter_url_candidates(token) for token in tokens if "." in token)


def _iter_source_texts(conversation: ConversationContext) -> Iterator[str]:
    """Yield user prompts and web results, but not model-written sub-agent, job or task prompts."""
    for turn in reversed(conversation.list_turns()):
        if not (conversation.parent or conversation.is_unattended):
            yield unescape_json(turn.prompt)
        for block in turn.get_blocks():
            if block.name in _WEB_TOOLS and not block.has_failed:
                yield unescape_json(block.result)
    if conversation.parent:
        yield from _iter_source_texts(conversation.parent)


def _iter_url_candidates(token: str) -> Iterator[str]:
    """Yield the URLs that `token` may mean, without brackets, Markdown or trailing punctuation."""
    token = token.rpartition("](")[2].lstrip("([*`'")
    punctuation_count = len(token) - len(token.rstrip(".,;:!?)]*`'"))
    for trim_count in range(min(punctuation_count, 4) + 1):
        with contextlib.suppress(ValueError):
            text = token[: len(token) - trim_count]
            yield _normalize_url(URL(text if "://" in text else f"//{text}"))


def _normalize_url(url: URL) -> str:
    return f"{url.raw_authority}{url.raw_path.rstrip('/')}?{url.raw_query_string}"
