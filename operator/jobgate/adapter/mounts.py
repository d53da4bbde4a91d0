"""Reads the job's Secret and ConfigMap. They are read at each use, because the kubelet updates them."""

import base64
import io
import re
import ssl
import tarfile
from functools import lru_cache
from pathlib import Path

_KEYS = ("username", "password", "token", "ca.crt")


class BadSecret(Exception):
    """Its message never quotes a value."""


def access(secret: Path | None) -> tuple[dict[str, str], ssl.SSLContext]:
    """The headers that authenticate to the executor, and the TLS context that verifies it."""
    if secret is None:
        return {}, _trust(None)
    values = {key: (secret / key).read_bytes().rstrip(b"\r\n") for key in _KEYS if (secret / key).exists()}
    if not values:
        raise BadSecret(f"the Secret has none of the keys {', '.join(_KEYS)}")
    return _authorization(values), _trust(values.get("ca.crt"))


def _authorization(values: dict[str, bytes]) -> dict[str, str]:
    keys = values.keys() - {"ca.crt"}
    if keys == {"token"}:
        if not re.fullmatch(rb"[!-~]+", values["token"]):
            raise BadSecret("the Secret's token must be printable ASCII with no spaces")
        return {"Authorization": f"Bearer {values['token'].decode()}"}
    if keys == {"username", "password"}:
        return {"Authorization": "Basic " + base64.b64encode(values["username"] + b":" + values["password"]).decode()}
    if keys:
        raise BadSecret("the Secret must have either a token, or both a username and a password")
    return {}


@lru_cache(maxsize=1)
def _trust(ca: bytes | None) -> ssl.SSLContext:
    if ca is None:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=ca.decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise BadSecret("the Secret's ca.crt is not a PEM certificate") from None
    return context


def archive(scripts: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        # Each key is a symbolic link into a folder that the kubelet manages.
        for file in sorted(each for each in scripts.iterdir() if each.is_file()):
            content, member = file.read_bytes(), tarfile.TarInfo(file.name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()
