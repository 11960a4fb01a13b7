"""Evolutionary search over any vectorised objective: one loop, and the parts that it is given."""
