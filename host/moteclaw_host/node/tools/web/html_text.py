"""Extracts the main content of an HTML page as Markdown."""

import contextlib
import re
import sys
from urllib.parse import urljoin

lazy from bs4 import BeautifulSoup
lazy from markdownify import MarkdownConverter

_BOILERPLATE_SELECTOR = (
    "script, style, noscript, template, svg, iframe, nav, select, dialog, [hidden], "
    "[role=navigation], [role=banner], [role=contentinfo], body > aside, body > footer"
)


def html_to_markdown(html: bytes, charset: str | None, url: str) -> str:
    """Return the page's title and main content, with links resolved against `url`."""
    sys.setrecursionlimit(20_000)  # unclosed tags nest deeply; this runs in a subprocess
    page = BeautifulSoup(html, "lxml", from_encoding=charset)
    title = page.title.get_text(strip=True) if page.title else ""
    for element in page.select(_BOILERPLATE_SELECTOR):
        element.extract()
    content = page.select_one("main, [role=main]") or page.body or page
    for image in content.select("img"):
        image.replace_with(str(image.get("alt", "")))
    for link in content.select("a[href]"):
        target = str(link.attrs.pop("href"))
        if not target.startswith(("#", "javascript:", "data:")):
            with contextlib.suppress(ValueError):
                link.attrs = {"href": urljoin(url, target)}
    converter = MarkdownConverter(
        heading_style="atx", escape_asterisks=False, escape_underscores=False
    )
    body = re.sub(r"\n\s*\n", "\n\n", converter.convert_soup(content)).strip()  # type: ignore[arg-type]
    return f"{title}\n\n{body}".strip()
