"""Further answers from statistics that a fit already has."""
