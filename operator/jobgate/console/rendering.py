"""Renders the templates, and formats times, numbers and URLs for them."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined

from jobgate.client import states
from jobgate.client.manifests import write_yaml
from jobgate.client.views import RunView
from jobgate.client.words import counted, uncoloured
from jobgate.console.graph_layout import marks
from jobgate.console.job_holds import state_of, subject_of
from jobgate.console.records import MOST_WAITING
from jobgate.resources.base import Model, format_duration
from jobgate.resources.policy import QuietHours
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase, Priority
from jobgate.resources.selector import Selector


def address(*parts: str) -> str:
    return "/" + "/".join(quote(part, safe="") for part in parts)


def length(duration: timedelta | float) -> str:
    """Shows only the two largest units."""
    duration = duration if isinstance(duration, timedelta) else timedelta(seconds=duration)
    if timedelta(0) < duration < timedelta(seconds=1):
        return f"{duration // timedelta(milliseconds=1)}ms"
    return " ".join(re.findall(r"\d+\D", format_duration(duration))[:2])


def relative(time: datetime, now: datetime) -> str:
    seconds = int(abs(time - now).total_seconds())
    # After the first minute, leave out the seconds. Otherwise every row would change at each update.
    words = length(seconds - seconds % 60 if seconds >= 60 else seconds)
    return f"in {words}" if time > now else f"{words} ago"


def utc(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def selector(value: Selector) -> str:
    labels = [f"{key}={wanted}" for key, wanted in value.match_labels.items()]
    others = [f"{each.key} {each.operator} {','.join(each.values)}".strip() for each in value.match_expressions]
    return ", ".join(labels + others) or "any labels"


def dates_ahead(hours: QuietHours, now: datetime) -> list[str]:
    today = now.astimezone(ZoneInfo(hours.time_zone)).date().isoformat()
    return sorted({each for each in hours.dates if each >= today})


def as_yaml(model: Model) -> str:
    return write_yaml(model.to_json(), allow_unicode=True)


_TEMPLATES = Environment(
    loader=PackageLoader("jobgate.console"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_FILTERS = (length, relative, utc, number, selector, uncoloured, dates_ahead, as_yaml)
_TEMPLATES.filters.update({each.__name__: each for each in _FILTERS}, as_view=RunView.of_record)
_TEMPLATES.globals.update(
    {each.__name__: each for each in (address, counted, marks, state_of, subject_of)},
    states=states,
    MOST_WAITING=MOST_WAITING,
    NO_EVIDENCE=Reason.NO_EVIDENCE,
    PHASES=list(Phase),
    PRIORITIES=list(Priority),
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
