"""Render scores, put them live, and take them back."""
