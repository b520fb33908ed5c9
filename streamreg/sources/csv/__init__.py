"""Reads CSV files as people and spreadsheets write them."""
