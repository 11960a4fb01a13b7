"""Scoring, splits, metrics and guards. No I/O."""
