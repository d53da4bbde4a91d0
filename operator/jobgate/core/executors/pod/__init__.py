"""Runs that are executed in a pod of their own."""
