"""Keeps a job's text from acting as markup in a chat.

Apprise escapes text for the services that it sends HTML or Markdown to. But many chats find mentions and links in what
Apprise calls plain text, and none has an escape for @.
"""

import re

_ZERO_WIDTH_SPACE = "\u200b"
# Inside @here, <!channel>, <url|text>, <at>, [text](url), [text][name], and the {{DATE()}} of Teams.
_INSIDE_MARKUP = re.compile(r"(?<=[@<])(?=\S)|(?<=\])(?=\s*[(\[:])|(?<=\{)(?=\{)")
_DISCORD_MARKUP = re.compile(r"[\\*_~`|\[\]]")
_ORIGIN = re.compile(r"https?://[^/?#\s]+")
_MARKUP_IN_URL = re.compile(r"[\x00-\x20@*_~\[\]]|[.,:;!?)']$")


def without_mentions_and_links(text: str) -> str:
    """It looks the same. A bare address may still become a link, but one that shows where it leads."""
    return _INSIDE_MARKUP.sub(_ZERO_WIDTH_SPACE, text)


def plain_url(url: str) -> str:
    """The same address, with no character that the other functions would change, or at which a chat ends a link."""
    origin = match[0] if (match := _ORIGIN.match(url)) else ""
    return origin + _MARKUP_IN_URL.sub(lambda each: f"%{ord(each[0]):02X}", url.removeprefix(origin))


def escaped_for_discord(text: str) -> str:
    return _DISCORD_MARKUP.sub(r"\\\g<0>", text)
