"""What the controller saves of a pod's log, and where the link to the log store appears."""

import asyncio
import re

import pytest

from jobgate.controller.executors.pod_logs import LogSaver
from jobgate.controller.options import Options
from jobgate.core.logs.containers import MAX_BYTES_OF_RUN, REMOVED
from jobgate.core.logs.links import LogDefaults
from jobgate.core.model.objects import Meta
from jobgate.core.model.records import RunQuery
from jobgate.core.ports import Unavailable
from jobgate.resources import kinds
from jobgate.resources.limits import MIB
from jobgate.store.sqlite import SqliteStore
from tests.simulation.api_server import part_of_log
from tests.simulation.rig import POD, play, until
from tests.unit.builders import attempt_for, meta, running

NOTICE = re.compile(r"==> jobgate: (more than )?([\d,]+) bytes? left out here <==\n")


class Kubelet:
    def __init__(self, **logs):
        self.logs, self.sent = logs, 0

    async def read_log(self, pod, container, most_bytes, last_lines=None):
        part = part_of_log(self.logs[container], most_bytes, last_lines)
        self.sent += len(part)
        return part


async def saved(kubelet, size, launches=(1,), attempts=(1,)):
    """Saves the logs of these launches all at once."""
    run, store = running().but(log_bytes=size, launch=max(launches)), SqliteStore(":memory:")
    run = run.but(attempts=[attempt_for(run).but(launch=each) for each in attempts])
    await store.save_run(run, None)
    saver, pod = LogSaver(store, kubelet), Meta.read({"metadata": meta("pod")})
    await asyncio.gather(*(saver.save(pod, list(kubelet.logs), run, each) for each in launches))
    logs = await store.logs(run.id)
    await store.close()
    return logs


def lines(count, width=0):
    return b"".join(b"%d%s\n" % (number, b"x" * width) for number in range(count))


@pytest.mark.parametrize(
    ("log", "expected"),
    [(b"", None), (b"no end", "no end\n"), (b"\xff\n", "\ufffd\n"), (b"x" * 1023 + b"\n", "x" * 1023 + "\n")],
    ids=["empty", "no newline", "not UTF-8", "exactly the size"],
)
async def test_a_log_that_fits_is_saved_whole(log, expected):
    assert (await saved(Kubelet(main=log), 1024)).get(1) == expected


@pytest.mark.parametrize("size", [1024, 32 * 1024, MIB])
@pytest.mark.parametrize(("count", "width"), [(200_000, 0), (12_000, 100), (80_000, 100), (500_000, 0)])
async def test_a_long_log_keeps_whole_lines_of_both_ends_and_says_what_is_missing(size, count, width):
    kubelet = Kubelet(main=(log := lines(count, width)))
    first, is_longer, amount, last = NOTICE.split((await saved(kubelet, size))[1])
    assert first and log.startswith(first.encode())
    assert log.endswith(b"\n" + last.encode()) and size * 0.7 < len(first + last) <= size
    missing, said = len(log) - len(first + last), int(amount.replace(",", ""))
    assert missing > said if is_longer else missing == said
    assert kubelet.sent <= 3 * (max(64 * 1024, 2 * size) + 1)


@pytest.mark.parametrize("shift", range(4))
async def test_no_character_is_split(shift):
    text = (await saved(Kubelet(main=f"{'a' * shift}{'😀' * 1000}{'z' * shift}".encode()), 1024))[1]
    first, _, amount, last = NOTICE.split(text)
    assert "\ufffd" not in text
    assert len(f"{first[:-1]}{last[:-1]}".encode()) + int(amount.replace(",", "")) == 4000 + 2 * shift


async def test_a_last_line_that_cannot_be_read_to_its_end_is_not_shown_as_the_end():
    text = (await saved(Kubelet(main=b"x" * 3 * MIB), 1024))[1]
    assert text == f"{'x' * 1024}\n==> jobgate: more than 64,512 bytes left out here <==\n"


async def test_a_long_last_line_keeps_its_end():
    assert (await saved(Kubelet(main=b"x" * 500_000 + b"end"), 1024))[1].endswith("xend\n")


async def test_a_node_that_is_too_slow_for_the_size_still_gives_both_ends():
    class Slow(Kubelet):
        async def read_log(self, *args):
            if len(part := await super().read_log(*args)) > 20_000:
                raise Unavailable("no answer in time")
            return part

    text = (await saved(Slow(main=lines(500_000)), MIB))[1]
    assert text.startswith("0\n") and NOTICE.search(text) and text.endswith("499999\n")


async def test_steps_share_the_size_and_a_short_one_stays_whole():
    text = (await saved(Kubelet(prepare=b"ready\n", main=lines(5000), after=lines(5000)), 1024))[1]
    _, *steps = re.split(r"==> \w+ <==\n", text)
    assert steps[0] == "ready\n"
    assert all(each.startswith("0\n") and each.endswith("4999\n") for each in steps[1:]) and len(steps) == 3
    assert 1000 < len(NOTICE.sub("", "".join(steps))) <= 1024


@pytest.mark.parametrize(
    ("log", "kept"), [(b"x\n" * (MIB // 2), [1, 11, 12]), (b"\xff" * MIB, [12])], ids=["text", "binary"]
)
async def test_the_logs_of_many_attempts_fit_into_one_record(log, kept):
    logs = await saved(Kubelet(main=log), MIB, range(1, 13), range(1, 13))
    assert len("".join(logs.values()).encode()) <= MAX_BYTES_OF_RUN
    assert ([each for each in sorted(logs) if logs[each] != REMOVED], len(logs)) == (kept, 12)


async def test_the_log_of_a_launch_that_left_no_attempt_is_removed():
    assert await saved(Kubelet(main=b"x\n"), 1024, [1, 2, 3], [1, 3]) == {1: "x\n", 3: "x\n"}


def test_the_operators_defaults_reach_the_status_the_saved_log_and_the_event():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        rig.add(kinds.JOB_DEFINITION, "tell", **POD, events={"jobs": ["backup"], "types": ["Succeeded"]})
        await rig.start(Options(log_defaults=LogDefaults(1024, "https://logs.example/{pod}")))
        run_id = rig.request("backup")["metadata"]["uid"]
        await until(rig.live_pods)
        (pod,) = rig.live_pods()
        rig.api.logs[pod["metadata"]["uid"]] = lines(1000).decode()
        rig.finish(pod)
        await until(lambda: rig.live_jobs() == ["tell"])
        link = f"https://logs.example/{pod['metadata']['name']}"
        assert rig.api.find(kinds.JOB_RUN, "shop", "backup-1")["status"]["logLink"] == link
        assert [run.events[0].log_link for run in await rig.store.find_runs(RunQuery(job="tell"))] == [link]
        assert "2,868 bytes left out" in (await rig.store.logs(run_id))[1]

    play(story)
