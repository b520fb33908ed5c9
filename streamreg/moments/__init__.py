"""The sufficient statistics: which sums a model needs, and how they are accumulated and merged."""
