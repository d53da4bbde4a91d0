"""jobgate beside Procrastinate and DBOS. docs/comparison.md has the figures and explains the settings."""
