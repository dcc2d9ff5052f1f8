"""Who is owed what, from a verified ledger, and the reports that say so."""
