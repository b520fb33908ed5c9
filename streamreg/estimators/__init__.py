"""The estimators turn an executor's sums into a model with classical errors."""
