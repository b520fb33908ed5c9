"""Passes over a source: streamed, in SQL, or on Spark."""
