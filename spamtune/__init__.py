"""Fit Apache SpamAssassin's scores to a site's own mail."""
