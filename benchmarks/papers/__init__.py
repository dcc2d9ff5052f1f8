"""The experiments of the DPVS-Shapley and FedCM papers. See docs/papers.md."""
