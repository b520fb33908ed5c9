"""The `streamreg` command."""
