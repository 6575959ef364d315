"""HTTP requests that do not raise on an error status."""

import urllib.error
import urllib.request


def open_url(request, timeout_s=60):
    """Like `urlopen`, but return the response for an error status instead of raising it."""
    try:
        return urllib.request.urlopen(request, timeout=timeout_s)
    except urllib.error.HTTPError as error:
        return error
