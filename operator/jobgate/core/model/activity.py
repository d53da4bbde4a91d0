"""An entry of the activity, as the store keeps it."""

from jobgate.protocol.activity import Action, ActivityEntry
from jobgate.resources.base import Instant, Model


class Activity(ActivityEntry):
    lasts_with: str | None = None
    """The UID of the policy or the definition, until the end of this pause or exclusion has been recorded."""
    until: Instant | None = None
    """When the policy ends by itself."""


class ActivityQuery(Model):
    """Selects entries, newest first."""

    namespace: str | None = None
    job: str | None = None
    run: str | None = None
    """The id or the name of a run."""
    user: str | None = None
    actions: tuple[Action, ...] = ()
    """If empty, all actions."""
    since: Instant | None = None
    until: Instant | None = None
    before: tuple[Instant, str] | None = None
    """The time and id of the previous page's last entry."""
    limit: int = 50
