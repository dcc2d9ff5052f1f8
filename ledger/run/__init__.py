"""The round, and its callers: the coordinator, the replaying auditor and the simulation."""
