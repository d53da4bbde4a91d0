from jobgate.core.triggers.slices import SliceCursor
from jobgate.core.triggers.ticks import TickCursor
from jobgate.resources.base import Model


class Cursors(Model):
    """How far one job's triggers have got. It outlives both the records and the definition."""

    job: str
    revision: str | None = None
    ticks: TickCursor | None = None
    slices: SliceCursor | None = None
    damage: str | None = None
    """Why the stored slices could not be read. None is issued until someone moves the cursor."""
