"""The service: watch folders, schedule retunes, take in live hits."""
