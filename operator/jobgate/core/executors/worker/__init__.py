"""Runs that are executed by an application's long-lived processes."""
