"""Reaching a verdict on a ledger, a receipt or a pair of histories."""
