"""`ledger serve`: a read-only HTTP API and an explorer. It needs the extra `serve`, and no torch."""
