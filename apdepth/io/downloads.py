"""Fetching one file from the web, within limits."""

import http.client
import re
import time
import urllib.parse
import urllib.request

from apdepth.errors import InputError

MAX_DOWNLOAD_BYTES = 200_000_000
DOWNLOAD_SECONDS = 60.0


def is_url(source: object) -> bool:
    """Whether `source` is an http(s) address. Only a `str` can be one, so a `Path` is always a file."""
    return isinstance(source, str) and re.match(r"https?://", source, re.IGNORECASE) is not None


def download(url: str) -> bytes:
    """The content at an http(s) address."""
    deadline, content = time.monotonic() + DOWNLOAD_SECONDS, bytearray()
    try:
        # Some hosts refuse urllib's own user agent.
        request = urllib.request.Request(
            urllib.parse.quote(url, "%/:=&?~#+!$,;'@()*[]"), headers={"User-Agent": "apdepth"}
        )
        with urllib.request.urlopen(request, timeout=DOWNLOAD_SECONDS) as response:
            while chunk := response.read1(1 << 20):
                content += chunk
                if len(content) + (response.length or 0) > MAX_DOWNLOAD_BYTES:
                    raise InputError(f"it is larger than the limit of {MAX_DOWNLOAD_BYTES / 1e6:g} MB")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"timed out after {DOWNLOAD_SECONDS:g} s")
            if response.length:
                raise InputError("the connection closed early")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"cannot download {url}: {error}") from error
    return bytes(content)
