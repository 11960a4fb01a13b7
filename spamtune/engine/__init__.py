"""The native rule engine."""
