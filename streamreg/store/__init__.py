"""Files that streamreg saves."""
