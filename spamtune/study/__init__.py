"""Repeat the papers' experiments on a site's own mail.

A comparison divides the mail into splits (`plan`). On each, every contender, whether an optimiser
or a rival filter, learns from one part and is judged on the other. `standings` adds the results up
and tests whether two contenders differ beyond chance.
"""
