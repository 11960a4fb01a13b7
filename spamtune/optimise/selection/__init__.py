"""Choosing which features, or rules, to keep."""
