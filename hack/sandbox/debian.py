"""Programs from the machine's own apt sources."""

import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

from sandbox.host import CACHE, SandboxError, cache_lock, run, say


def unpack(package: str) -> Path:
    """Unpack a package into the cache and return its root.

    Installing would need root, start services and displace Docker's own containerd.
    """
    root = CACHE / "debian" / package
    with cache_lock("debian"):
        if not root.exists():
            say(f"fetching {package} with apt")
            options = _private_index()
            with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                run("apt-get", *options, "download", package, cwd=Path(scratch))
                run("dpkg-deb", "--extract", next(Path(scratch).glob("*.deb")), f"{scratch}/root")
                Path(scratch, "root").rename(root)
    return root


def program(package: str, name: str) -> Path:
    """The path of one program in an unpacked package."""
    root = unpack(package)
    for folder in ("usr/bin", "usr/sbin", "bin"):
        if (path := root / folder / name).exists():
            return path
    raise SandboxError(f"the package {package} has no program {name}")


def dependencies(package: str) -> list[str]:
    """The packages that a package names as its dependencies."""
    return re.findall(r"Depends: (\S+)", _ask("apt-cache", "depends", package))


def lacking(package: str) -> list[str]:
    """The packages that an installation of this one would add to the machine."""
    plan = _ask("apt-get", "install", "--simulate", "--no-install-recommends", package)
    return re.findall(r"^Inst (\S+) \(", plan, re.MULTILINE)  # An upgrade has its old version before the bracket.


def install(packages: dict[str, str]) -> None:
    """Install, as root, the packages whose commands are missing. Keys are commands, values packages."""
    with cache_lock("debian"):
        if missing := sorted({package for command, package in packages.items() if not shutil.which(command)}):
            say(f"installing {', '.join(missing)} with apt")
            apt = ("env", "DEBIAN_FRONTEND=noninteractive", "apt-get")
            run(*apt, "update")
            run(*apt, "install", "--yes", "--no-install-recommends", "--no-remove", *missing)


def _ask(command: str, *args: str) -> str:
    with cache_lock("debian"):
        return run("env", "LC_ALL=C", command, *_private_index(), *args).stdout


@cache
def _private_index() -> tuple[str, ...]:
    """Refresh a package index of our own, as only root may refresh the machine's."""
    if not shutil.which("apt-get"):
        raise SandboxError("this machine needs programs from Debian or Ubuntu, and it has no apt-get")
    home = CACHE / "debian" / "apt"
    (home / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    options = ("-o", f"Dir::State::Lists={home}/lists", "-o", f"Dir::Cache={home}")
    run("apt-get", *options, "update")
    return options
