"""Whether a model fits: two more passes, their tables and plots, and the report."""
