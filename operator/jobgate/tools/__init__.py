"""The checks behind `audit` and `doctor`, and the conversion of CronJobs. Nothing here does I/O."""
