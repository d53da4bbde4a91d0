"""Reads the mounted Secret."""

import json
import os
import ssl
from pathlib import Path

import certifi

_MOST_URLS = 50


class UnusableSecret(Exception):
    """Its text follows the Secret's name, and quotes none of the Secret's values."""


def read_urls(folder: Path) -> dict[int, str]:
    """By the numbers of their lines, which is how messages refer to them."""
    # The kubelet's own entries begin with two dots.
    keys = sorted(each.name for each in folder.glob("*") if not each.name.startswith(".."))
    if not keys:
        raise UnusableSecret("does not exist in this namespace, or is empty. It needs the key url")
    if "url" not in keys:
        raise UnusableSecret(f"has no key url. Its keys are: {', '.join(keys[:5])}")
    content = (folder / "url").read_bytes()
    try:
        # Windows PowerShell writes UTF-16.
        lines = content.decode(json.detect_encoding(content)).splitlines()
    except UnicodeDecodeError:
        raise UnusableSecret(
            "has a key url that is not text. Under data, a Secret's values must be in base64"
        ) from None
    urls: dict[int, str] = {}
    for number, line in enumerate(lines, 1):
        url = _unquoted(line.strip().lstrip("\ufeff"))
        if url and not url.startswith("#") and url not in urls.values():
            urls[number] = url
        if len(urls) > _MOST_URLS:
            raise UnusableSecret(f"has more than {_MOST_URLS} URLs, which is the limit")
    if not urls:
        raise UnusableSecret("has no URL in its key url")
    return urls


def _unquoted(line: str) -> str:
    """kubectl keeps the quotes of a value in an env file."""
    return line[1:-1].strip() if len(line) > 1 and line[0] == line[-1] and line[0] in "'\"" else line


def trust_authority(folder: Path, work: Path) -> None:
    """Makes this process trust the Secret's ca.crt, if it has one, as well as the public authorities."""
    own = folder / "ca.crt"
    if not own.exists():
        return
    try:
        ssl.create_default_context(cafile=own)
    except ssl.SSLError:
        raise UnusableSecret("has a key ca.crt that is not a certificate in PEM format") from None
    bundle = work / "authorities.crt"
    bundle.write_bytes(Path(certifi.where()).read_bytes() + b"\n" + own.read_bytes())
    os.environ["SSL_CERT_FILE"] = os.environ["REQUESTS_CA_BUNDLE"] = str(bundle)
