"""`jobgate --file`. The Scheduler has a process of its own, as it has for a user."""

import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from jobgate.cli import app
from jobgate.core.model.records import FORMAT
from jobgate.local.file_client import FileClient
from jobgate.store.sqlite import SqliteStore
from jobgate.store.sqlite_reader import SqliteReader
from tests.contracts.formats import SAMPLES, read_everything
from tests.support.kube import eventually

READING = ("status", "history", "logs", "activity", "graph")
PROGRAM = """
import sys
from jobgate import Job, Scheduler

class Count(Job):
    log_size, log_link, labels = "1Ki", "https://logs.example/{job}", {"team": "data"}
    def execute(self, ctx):
        ctx.log("\\n".join(map(str, range(100))))

class Broken(Job):
    after, pause_after_failures = ["count"], 1
    def execute(self, ctx):
        raise ValueError("no disk")

class Ship(Job):
    topic, suspend = "orders", True
    def execute(self, ctx): ...

class Talk(Job):
    def execute(self, ctx):
        while line := sys.stdin.readline():
            ctx.log(line.strip())

with Scheduler([Count(), Broken(), Ship(), Talk()], path="jobs.db") as scheduler:
    scheduler.publish("orders", "a", "b")
    scheduler.wait_chain(scheduler.submit(Count))
    talk = scheduler.submit(Talk)
    print("ready", flush=True)
    scheduler.wait(talk)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))


@contextmanager
def scheduler():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            eventually(lambda: states()["talk"] == "Running")
            yield process
        finally:
            process.kill()


def jobgate(line, code=0, file="jobs.db"):
    result = CliRunner().invoke(app, ["--file", file, *shlex.split(line)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def data(line, **options):
    return json.loads(jobgate(f"{line} -o json", **options).stdout)


def states():
    return {job["name"]: job["status"]["state"] for job in data("status")["jobs"]}


def files():
    """The -shm file is only SQLite's index of the -wal file, and readers take their locks in it."""
    return {each.name: None if each.name.endswith("-shm") else each.read_bytes() for each in Path().iterdir()}


def check_finished_runs():
    assert [run["job"] for run in data("history --phase failed --since 1h")] == ["broken"]
    assert [run["job"] for run in data("history -l team=data")] == ["count"]
    (count,) = data("history count --latest-success")
    assert data(f"status {count['id']}")["name"] == data("status count")["runs"][0]["name"] == count["name"]
    assert "Children:" in jobgate(f"status {count['name']}").stdout
    log = jobgate(f"logs {count['name']}")
    assert log.stdout.splitlines() == ["0", "1", "==> jobgate: 92 lines left out here <==", *map(str, range(94, 100))]
    assert "https://logs.example/count" in log.stderr
    assert "ValueError: no disk" in jobgate("logs broken --saved -n local").stdout
    assert [(each["action"], each["name"]) for each in data("activity count")] == [("Request", count["name"])]
    assert data("status ship")["jobs"][0]["status"]["messages"] == {"backlog": 2}
    assert [job["name"] for job in data("graph")] == ["count", "broken"]
    assert "rerun" not in jobgate("status -l jobgate.io/job=broken").output
    assert "job ship has no run yet" in jobgate("logs job/ship", 6).stderr
    assert "there is no run nope in jobs.db" in jobgate("logs nope", 6).stderr


def test_a_file_is_read_while_its_scheduler_runs_and_after_it_has_stopped():
    with scheduler() as process:
        assert states() == {"broken": "Suspended", "count": "Idle", "ship": "Suspended", "talk": "Running"}
        assert jobgate("status").stderr == ""
        check_finished_runs()

        client = FileClient(Path("jobs.db"))
        followed = client.logs(client.run_to_read("talk"), follow=True)
        for word in ("one\n", "two\n"):
            process.stdin.write(word)
            assert next(followed) == word
        process.stdin.close()
        assert (list(followed), process.wait()) == ([], 0)
    before = files()
    assert "jobs.db-wal" not in before
    assert states() == {"broken": "Idle", "count": "Idle", "ship": "Suspended", "talk": "Idle"}
    check_finished_runs()
    assert [run["job"] for run in data("history --limit 0")] == ["talk", "broken", "count"]
    assert files() == before


def test_after_a_crash_the_latest_records_are_read_and_nothing_waits_for_ever():
    with scheduler():
        pass
    before = files()
    assert before["jobs.db-wal"]
    check_finished_runs()
    assert ("no Scheduler runs the jobs" in jobgate("status").stderr) == (sys.platform == "linux")
    if sys.platform == "linux":
        assert "no Scheduler runs the jobs" in jobgate("logs talk -f", 10).stderr
    assert files() == before


def write(sql, name="jobs.db"):
    with closing(sqlite3.connect(name)) as file:
        file.executescript(sql)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
async def test_a_released_format_reads_the_same_as_after_its_upgrade(sample):
    write((sample / "local.sql").read_text(encoding="utf-8"))
    shutil.copy("jobs.db", "upgraded.db")
    reader, upgraded = SqliteReader("jobs.db"), SqliteStore("upgraded.db")
    assert await read_everything(reader) == await read_everything(upgraded)
    await reader.close()
    await upgraded.close()


def test_an_old_file_with_a_damaged_record_and_an_odd_name_is_shown_and_left_as_it_is():
    name, sql = "my jobs?#%20é.db", (SAMPLES[0] / "local.sql").read_text(encoding="utf-8")
    namespace = next(iter(json.loads((SAMPLES[0] / "contents.json").read_bytes())["runs"].values()))["namespace"]
    busiest = "SELECT job FROM runs GROUP BY job ORDER BY count(*) DESC LIMIT 1"
    newest = f"SELECT id FROM runs WHERE job = ({busiest}) ORDER BY at DESC, id DESC LIMIT 1"
    write(f"{sql.replace(namespace, 'local')}; UPDATE runs SET body = '{{' WHERE id = ({newest});", name)
    before = files()
    records = data("history --limit 0", file=name)
    assert sum("damage" in run for run in records) == 1 < len(records)
    assert {job["name"] for job in data("status", file=name)["jobs"]} == {run["job"] for run in records}
    assert (data("activity", file=name), files()) == ([], before)


async def test_a_read_with_no_lock_notices_a_scheduler_that_starts_meanwhile():
    await SqliteStore("jobs.db").close()
    reader = SqliteReader("jobs.db")
    assert not reader.overtaken
    writer = SqliteStore("jobs.db")
    await writer.save_jobs([{"large": "x" * 100_000}])
    await writer.close()
    assert reader.overtaken
    await reader.close()


def cut_short():
    write((SAMPLES[0] / "local.sql").read_text(encoding="utf-8"))
    os.truncate("jobs.db", 5000)


@pytest.mark.parametrize(
    ("make", "code", "words"),
    [
        (lambda: None, 6, "there is no file jobs.db"),
        (lambda: Path("jobs.db").touch(), 2, "it is empty"),
        (lambda: Path("jobs.db").write_text("kind: JobDefinition\n" * 100), 2, "not a SQLite file"),
        (lambda: write("CREATE TABLE runs (id); PRAGMA user_version = 77"), 2, "not written by a jobgate Scheduler"),
        (
            lambda: write(f"CREATE TABLE runs (id); CREATE TABLE documents (id); PRAGMA user_version = {FORMAT + 1}"),
            2,
            f"knows only up to {FORMAT}: upgrade it",
        ),
        (cut_short, 2, "malformed"),
    ],
    ids=["missing", "empty", "text", "foreign", "newer", "cut short"],
)
def test_a_wrong_file_gives_one_line_and_is_not_touched(make, code, words):
    make()
    before = files()
    for line in ("status", "history", "logs a", "activity"):
        (said,) = jobgate(line, code).output.splitlines()
        assert words in said and "jobs.db" in said
    assert files() == before


def test_what_needs_a_cluster_is_refused():
    write((SAMPLES[0] / "local.sql").read_text(encoding="utf-8"))
    for name in typer.main.get_command(app).commands.keys() - set(READING):
        assert f"{name} cannot be used with --file" in jobgate(name, 2).stderr
    after = CliRunner().invoke(app, ["abort", "a", "--file", "jobs.db"])
    assert (after.exit_code, "abort cannot be used with --file" in after.stderr) == (2, True)
    assert "--context is for a cluster" in jobgate("status --context prod", 2).stderr
    assert "only the namespace local" in jobgate("status -n shop", 2).stderr
    assert "not a file" in jobgate("status", 2, file="").stderr
