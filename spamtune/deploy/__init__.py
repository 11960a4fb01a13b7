"""Put scores live, and take them back.

This is the only part that runs as root. It reads a proposal as names and numbers, holds it to the
policy (`plan`), replaces the file in a way that survives a kill (`transaction`), reloads the
scanner (`services`), and keeps a numbered `history` to roll back by.
"""
