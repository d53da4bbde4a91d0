"""The addresses of the hosted console's pages. People keep these links, so they must not change."""

from typing import Annotated
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator

CONSOLE_URL_VARIABLE = "JOBGATE_CONSOLE_URL"
_DEFAULT_PORTS = {"http": 80, "https": 443}


def _origin(text: str) -> str:
    """As a browser writes it in the header Origin."""
    url = urlsplit(text.strip())
    if url.scheme not in _DEFAULT_PORTS or not url.hostname or not url.netloc.isascii() or "@" in url.netloc:
        raise ValueError("must be a URL such as https://jobs.example.com")
    if url.path.strip("/") or url.query or url.fragment:
        raise ValueError("must have no path, because the console needs a host name of its own")
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return f"{url.scheme}://{host}" + ("" if url.port in (None, _DEFAULT_PORTS[url.scheme]) else f":{url.port}")


ConsoleUrl = Annotated[str, AfterValidator(_origin)]


def _page(console: str | None, *parts: str) -> str | None:
    return console and "/".join([console, *(quote(part, safe="") for part in parts)])


def job_url(console: str | None, namespace: str, job: str) -> str | None:
    return _page(console, "jobs", namespace, job)


def run_url(console: str | None, namespace: str, run_id: str) -> str | None:
    """By id, since a later run may have the same name."""
    return _page(console, "runs", namespace, run_id)


def console_of(page_url: str | None) -> str | None:
    return page_url and "/".join(page_url.split("/")[:3])
