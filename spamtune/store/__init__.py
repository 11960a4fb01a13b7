"""The state directory: its SQLite database, its files and its locks.

It belongs to the daemon's account, and root reads it too, so nothing in it is trusted or unpickled.
Each file is replaced whole. The tables' own functions live with their subjects, in `mail`, `scan`
and `delivery`.
"""
