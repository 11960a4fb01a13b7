"""The default tuner: convex fits, blended by an evolutionary search on later mail."""
