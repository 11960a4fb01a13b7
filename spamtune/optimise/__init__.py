"""The search for better scores. No I/O."""
