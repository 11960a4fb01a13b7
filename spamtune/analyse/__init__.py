"""Answer an admin's questions about rules, scores and single messages.

Each answer is a dataclass that `report` shows and `--json` prints. All of them set three kinds of
scores side by side: stock (without spamtune's block), live (in force) and proposed.
"""
