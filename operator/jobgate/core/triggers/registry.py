"""Every trigger. Add a new one here, and its driver in controller/manager.py."""

from jobgate.core.model.records import Run
from jobgate.core.triggers.base import Trigger
from jobgate.core.triggers.chains import AfterTrigger
from jobgate.core.triggers.events import EventTrigger
from jobgate.core.triggers.existing import ExistingTrigger
from jobgate.core.triggers.messages import MessageTrigger
from jobgate.core.triggers.schedule import ScheduleTrigger
from jobgate.core.triggers.slices import SliceTrigger
from jobgate.resources.definition import JobSpec

REQUEST = Trigger()
TRIGGERS = (
    REQUEST,
    ScheduleTrigger(),
    SliceTrigger(),
    MessageTrigger(),
    AfterTrigger(),
    EventTrigger(),
    ExistingTrigger(),
)
_BY_NAME = {name: trigger for trigger in TRIGGERS for name in trigger.names}


def trigger_of(spec: JobSpec | None) -> Trigger:
    return next((each for each in TRIGGERS if spec and each.is_set(spec)), REQUEST)


def trigger_that_made(run: Run) -> Trigger:
    """It can differ from the job's trigger, since any job can also be requested."""
    return _BY_NAME[run.trigger]
