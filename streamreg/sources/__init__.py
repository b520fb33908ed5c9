"""Reads rows from files, frames and databases. `open_source` chooses the reader."""
