"""Writes SQL text. Names are always quoted and values always written as literals."""
