"""Shapley estimators. Each is a function from a game and a brief to an estimate; see `estimate.py`."""
