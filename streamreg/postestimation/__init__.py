"""Predictions, tests and further models that follow from a fit."""
