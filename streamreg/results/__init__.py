"""What users get back: immutable fits and their tables. Nothing here holds a connection."""
