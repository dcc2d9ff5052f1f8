"""The record: encoding, keys, blocks, rules, storage, Merkle proofs and the chain-level audit."""
