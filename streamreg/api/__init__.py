"""The public functions. `streamreg/__init__.py` loads each on first use."""
