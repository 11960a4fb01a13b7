"""What people read: the HTML page and the terminal's tables.

Nothing is fitted or measured here; that is `analyse`. Senders and subjects are strangers' text, so
they are escaped on the page and made plain on the terminal.
"""
