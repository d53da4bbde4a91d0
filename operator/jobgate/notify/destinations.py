"""Turns a URL into something that sends the run's events there."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace

import httpx
from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, OverflowMode, PersistentStoreMode
from apprise.conversion import convert_between
from apprise.plugins import N_MGR
from apprise.plugins.base import _delivery_tracker
from apprise.plugins.custom_json import NotifyJSON
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.email import NotifyEmail
from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

from jobgate.notify import markup
from jobgate.notify.causes import http_status, noting_causes
from jobgate.notify.incidents import incident_changes
from jobgate.notify.wording import Notification, notifications, page_of
from jobgate.protocol.context import JobEvent, RunContext
from jobgate.resources.base import Json

_LONGEST_MESSAGE = 4000
# Apprise waits 4 s. A service that is slower than that would get the message again at every try.
_CONNECT_SECONDS, _READ_SECONDS = 10, 30
_SCHEME = re.compile(r"([a-z][a-z0-9]*)://", re.IGNORECASE)
_NAMES = {"E-Mail": "mail", "Pager Duty": "PagerDuty", "Power Automate / Workflows (for MSTeams)": "Teams"}


class BadUrl(Exception):
    """Its text quotes no part of the URL."""


class Destination(ABC):
    service: str
    is_wanted = True
    """False if these events are nothing that the service should get."""

    @abstractmethod
    def send(self) -> str | None:
        """Tries once, and returns the cause of a failure. It may also raise any error."""


def destination_of(url: str, context: RunContext) -> Destination:
    if not (start := _SCHEME.match(url)):
        raise BadUrl("it is not a URL. It must begin like https:// or slack://")
    if re.search(rf"[\s,]{_SCHEME.pattern}", url, re.IGNORECASE):
        raise BadUrl("it has several URLs. Put each on a line of its own")
    scheme, plugin = start[1].lower(), Apprise.instantiate(url, asset=_asset())
    if isinstance(plugin, NotifyPagerDuty) and not re.search(r"[?&](action|dedup)=", url):
        return _PagerDuty(plugin, context)
    if plugin is not None:
        return _Service(plugin, context)
    if scheme in ("http", "https"):
        return _Webhook(url, context)
    if scheme not in N_MGR:
        raise BadUrl("Apprise knows no service with this URL's scheme")
    if not N_MGR[scheme].enabled:
        raise BadUrl(f"{_name(N_MGR[scheme])} needs a library that jobgate's image does not have")
    raise BadUrl(f"it is not a valid Apprise URL for {_name(N_MGR[scheme])}")


def _asset() -> AppriseAsset:
    """It has no paths, so Apprise loads no plugin and stores nothing. Only Apprise's own command reads its config."""
    return AppriseAsset(
        app_id="jobgate",
        app_desc="jobgate",
        storage_mode=PersistentStoreMode.MEMORY,
        interpret_emojis=False,
        interpret_escapes=False,
        image_url_mask="",
        image_url_logo="",
        # A redirect turns the POST into a GET, and a login page would then pass for a delivery.
        http_redirects=False,
    )


def _name(plugin: type[NotifyBase]) -> str:
    return _NAMES.get(str(plugin.service_name), str(plugin.service_name))


def _fitted(context: RunContext, escape: Callable[[str], str], size: Callable[[str], int], room: int) -> Notification:
    """The longest form that fits, or else the shortest. Many services count the title as a part of the body."""
    forms = [replace(each, body=escape(each.body)) for each in notifications(context)]
    return next((each for each in forms if size(f"# {each.title}\r\n{each.body}") <= room), forms[-1])


def _event_body(namespace: str, event: JobEvent) -> Json:
    url = page_of(namespace, event)
    return event.to_json() | ({"url": url} if url else {})


class _Webhook(Destination):
    """An http(s) URL that Apprise does not know. Apprise's json:// would take the query for its own options."""

    service = "webhook"

    def __init__(self, url: str, context: RunContext) -> None:
        try:
            self._url = httpx.URL(url)
        except (httpx.InvalidURL, ValueError):
            raise BadUrl("it is not a valid URL") from None
        if not self._url.host or re.search(r"\s", url) or not 0 < (self._url.port or 1) < 2**16:
            raise BadUrl("it is not a valid URL")
        if re.fullmatch(r"events(\.eu)?\.pagerduty\.com", self._url.host):
            raise BadUrl("this service needs its Apprise URL, which has the integration key")
        message = _fitted(context, markup.without_mentions_and_links, len, _LONGEST_MESSAGE)
        self._body = {
            # Chats that take Slack's format, such as Mattermost, show this field.
            "text": f"{message.title}\n{message.body}",
            "title": message.title,
            "severity": message.severity,
            "namespace": context.namespace,
            "runId": context.run_id,
            "eventCount": context.event_count or 0,
            "events": [_event_body(context.namespace, each) for each in context.events or []],
        }

    def send(self) -> str | None:
        timeout = httpx.Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS)
        # As a stream, so that the reply's body is never read.
        with httpx.stream("POST", self._url, json=self._body, timeout=timeout) as reply:
            return None if reply.is_success else http_status(reply.status_code)


class _Service(Destination):
    def __init__(self, plugin: NotifyBase, context: RunContext) -> None:
        self.service, self._plugin, self._context = _name(type(plugin)), plugin, context
        if plugin.socket_connect_timeout == NotifyBase.socket_connect_timeout:
            plugin.socket_connect_timeout = _CONNECT_SECONDS
        if plugin.socket_read_timeout == NotifyBase.socket_read_timeout:
            plugin.socket_read_timeout = _READ_SECONDS
        self._format = plugin.resolve_format(NotifyFormat.TEXT)
        self._reached: set[tuple[int | None, object]] = set()

    def send(self) -> str | None:
        return copy_context().run(self._send_to_the_rest)

    def _send_to_the_rest(self) -> str | None:
        # One URL can have several recipients. Apprise notes here which of them it has reached, and skips those.
        _delivery_tracker.set(self._reached)
        return self._notify(self._context)

    def _notify(self, context: RunContext) -> str | None:
        message = _fitted(context, self._escaped, self._size, min(self._plugin.body_maxlen, _LONGEST_MESSAGE))
        with noting_causes() as causes:
            sent = self._plugin.notify(
                title=message.title,
                body=message.body,
                notify_type=message.severity,
                body_format=NotifyFormat.TEXT,
                overflow=OverflowMode.TRUNCATE,
            )
        return None if sent else next(iter(causes), "the service did not accept the message for every recipient")

    def _escaped(self, text: str) -> str:
        plugin = self._plugin
        # Whoever renames the fields of json:// probably sends to a chat.
        if isinstance(plugin, NotifyEmail) or (isinstance(plugin, NotifyJSON) and not plugin.payload_extras):
            return text
        text = markup.without_mentions_and_links(text)
        if self._format == NotifyFormat.MARKDOWN:
            # Markdown joins lines that have no empty line between them.
            return re.sub(r"\n+", "\n\n", text)
        return markup.escaped_for_discord(text) if isinstance(plugin, NotifyDiscord) else text

    def _size(self, text: str) -> int:
        converted = convert_between(NotifyFormat.TEXT, self._format, text)  # type: ignore[no-untyped-call]
        return len(self._plugin.dialect_convert(converted, self._format))


class _PagerDuty(_Service):
    def __init__(self, plugin: NotifyPagerDuty, context: RunContext) -> None:
        super().__init__(plugin, context)
        self._pager, self._unsent = plugin, incident_changes(context)
        self.is_wanted = bool(self._unsent)

    def send(self) -> str | None:
        for key, events in list(self._unsent.items()):
            self._pager.dedup = key
            self._pager.action = PagerDutyAction.TRIGGER if events else PagerDutyAction.RESOLVE
            if cause := self._notify(events or self._context):
                return cause
            del self._unsent[key]
        return None
