"""Arithmetic and linear algebra on plain arrays."""
