"""What the pod of a notify job is given."""

SECRET_FOLDER = "/notify/secret"
SETTINGS_VARIABLE = "JOBGATE_NOTIFY"
"""It has the job's `notify` as JSON."""
