"""Setting spamtune up on a mail host, and checking the set-up."""
