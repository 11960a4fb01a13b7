"""Which rules a site needs, and what the rest cost it in scan time."""
