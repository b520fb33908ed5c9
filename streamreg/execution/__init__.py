"""Passes over a source: on threads, in SQL, or on Spark."""
