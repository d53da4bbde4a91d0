import json
import re

import pytest
from pydantic import ValidationError

from jobgate.core import status
from jobgate.core.logs.links import MAX_LINK_LENGTH, LogDefaults, link_of, with_log_settings
from jobgate.core.model.records import ClaimedBy
from jobgate.core.run import lifecycle
from jobgate.resources import logs
from jobgate.resources.definition import JobSpec
from sandbox.host import CHECKOUT
from tests.unit.builders import NOW, at, bind, job, retrying, running, starting

STORE = "https://logs.example/"
WORKER = ClaimedBy(id="w", app="app", host="Zoë's Mac/1&2", claim=1, started_at=NOW)


def link(template, run=None, **attempt):
    run = (run or running()).with_attempt(**attempt)
    return (found := link_of(STORE + template, run, run.attempts[-1])) and found.removeprefix(STORE)


@pytest.mark.parametrize(
    ("template", "attempt", "expected"),
    [
        ("{namespace}/{job}/{run}/{runId}/{attempt}", {}, "ns/a/r/r/1"),
        ("?p={pod}&c={container}&n={node}", {"pod": "r-1"}, "?p=r-1&c=main&n=n1"),
        ("{start}/{end}", {"finished_at": at(90.5)}, "2026-03-02T11%3A59%3A00Z/2026-03-02T12%3A02%3A30Z"),
        ("{startMs}/{endMs}", {"finished_at": at(90.5)}, "1772452740000/1772452950000"),
        ("{end}", {}, "2026-03-09T11%3A59%3A00Z"),
        ("{start}", {"started_at": at(-3600)}, "2026-03-02T10%3A59%3A00Z"),
        ("{host}", {"worker": WORKER}, "Zo%C3%AB%27s%20Mac%2F1%262"),
        ("{pod}/{container}", {"worker": WORKER.but(pod="app-1", container="app")}, "app-1/app"),
        ('?q=%7Bjob="{job}"%7D|é#_g=(a:b)', {}, "?q=%7Bjob=%22a%22%7D%7C%C3%A9#_g=(a:b)"),
        ("{pod}", {"worker": WORKER}, None),
        ("{host}", {}, None),
        ("{node}", {"node": None}, None),
        ("{pod}" * 100, {"pod": "p" * (MAX_LINK_LENGTH // 100)}, None),
    ],
)
def test_a_link_has_the_attempts_values(template, attempt, expected):
    assert link(template, **attempt) == expected


def test_every_placeholder_can_have_a_value():
    worker = WORKER.but(pod="p", container="c")
    assert all(link(f"{{{name}}}", worker=worker) for name in logs.PLACEHOLDERS)


@pytest.mark.parametrize(
    ("spec", "size", "expected"),
    [
        ({}, 2048, "https://default/r"),
        ({"logSize": "1Mi", "logLink": "http://own/{job}"}, 2**20, "http://own/a"),
        ({"logLink": ""}, 2048, None),
    ],
)
def test_a_job_overrides_the_defaults(spec, size, expected):
    run = with_log_settings(None, running(of=job(**spec)), LogDefaults(2048, "https://default/{run}"))
    assert (run.log_bytes, status.run_status(run).log_link) == (size, expected)


def test_a_link_gets_its_end_and_then_stays():
    defaults = LogDefaults(link=STORE + "{endMs}")
    before = with_log_settings(None, running(), defaults)
    ended = lifecycle.finish(before, lifecycle.failed("Error", "no"), at(60))
    ended = with_log_settings(before, ended, defaults)
    assert ended.log_link == STORE + "1772452920000"
    assert with_log_settings(ended, ended, LogDefaults()) is ended


def test_each_attempt_has_its_own_link():
    run = with_log_settings(None, bind(retrying()), LogDefaults(link=STORE + "{attempt}"))
    assert [each.log_link for each in run.attempts] == [STORE + "1", STORE + "2"]


def test_a_link_in_a_pods_annotation_does_not_reach_a_rebuilt_record():
    assert with_log_settings(None, starting().with_attempt(log_link="data:,x"), LogDefaults()).log_link is None


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("logLink", STORE + "{podName}", "'{podName}' is not a placeholder: use {namespace}"),
        ("logLink", STORE + '{pod="{pod}"}', "write any other brace as %7B"),
        ("logLink", STORE + "{pod", "'{' is not a placeholder"),
        ("logLink", "javascript:alert(1)", "http or https"),
        ("logLink", "https://{job}.example/", "no placeholder in its host"),
        ("logLink", "https://me:secret@logs.example/", "no user"),
        ("logLink", STORE + "a b", "no spaces"),
        ("logLink", STORE + "\n", "no spaces"),
        *(("logSize", each, "from 1Ki to 1Mi") for each in ("0Ki", "1025Ki", "2Mi", "32", "32KB", "")),
    ],
)
def test_a_bad_setting_names_its_cause(field, value, cause):
    with pytest.raises(ValidationError, match=re.escape(cause)):
        JobSpec.model_validate({field: value})


def test_the_chart_checks_the_defaults_as_a_job_does():
    schema = json.loads((CHECKOUT / "charts/jobgate/values.schema.json").read_text())
    size, template = schema["properties"]["jobDefaults"]["properties"].values()
    patterns = [each["pattern"] for each in (size, *template["allOf"])]
    assert patterns == [logs.SIZE_PATTERN, logs.URL_PATTERN, logs.BRACES_PATTERN]
