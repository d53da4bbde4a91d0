"""Where records, the ledger, cursors and messages are kept."""
