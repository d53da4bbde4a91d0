"""`jobgate console` as a process of its own, and Chromium to use it with."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from sandbox import debian
from tests.support.operator import JOBGATE

PATIENCE_MS = 60_000
_NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    if not shutil.which("chromium"):
        assert os.geteuid() == 0, "the console's tests need chromium on PATH: apt-get install chromium"
        debian.install({"chromium": "chromium"})
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", *_NO_BACKGROUND_TRAFFIC]
        )
        yield browser
        browser.close()


@contextmanager
def console(kubeconfig, *options):
    """Yields its link."""
    command = [JOBGATE, "console", "--no-open", "--kubeconfig", kubeconfig, *options]
    process = subprocess.Popen(
        command, env={"PATH": os.defpath}, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    try:
        yield process.stdout.readline().strip()
    finally:
        process.terminate()
        _, said = process.communicate(timeout=60)
        assert process.returncode == 0 and "Traceback" not in said, said
