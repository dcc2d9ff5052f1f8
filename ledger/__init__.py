"""An auditable contribution ledger for federated learning. See docs/python.md."""
