"""Reading a ledger from a run folder or a bundle. Everything read is treated as hostile."""
