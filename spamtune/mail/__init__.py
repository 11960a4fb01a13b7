"""Folders and mailboxes into clean messages."""
