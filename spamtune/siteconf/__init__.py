"""The site's rules, spamtune's block among them, and what spamtune may change.

SpamAssassin reads its files in order, and the last score line wins. spamtune owns one marked
`block`. The configuration without it gives the stock scores, from which every fit starts. `policy`
names the rules that stay the admin's alone.
"""
