"""What spamtune keeps in its state directory."""
