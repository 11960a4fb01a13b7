"""Filters that do not tune SpamAssassin's scores, to run beside those that do."""
