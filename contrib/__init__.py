"""Valuation: games, the coalition evaluator, Shapley estimators, DPVS and FedCM. It needs no ledger."""
