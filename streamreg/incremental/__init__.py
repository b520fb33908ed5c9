"""Brings a saved model up to date, reading only what changed."""
