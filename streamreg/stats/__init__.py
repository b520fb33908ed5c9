"""Mergeable statistics and the algebra on them. No SQL and no I/O."""
