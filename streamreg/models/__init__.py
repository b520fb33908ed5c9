"""A fitted model as plain arrays, and the matrices of its columns."""
