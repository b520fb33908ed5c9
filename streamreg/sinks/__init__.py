"""Writes results to files, and to tables and views in databases."""
