"""Federated training: data, models, local training, admission, aggregation and exact arithmetic."""
