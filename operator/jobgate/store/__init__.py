"""Stores records, the ledger, cursors, messages and workers, in MongoDB or in SQLite."""
