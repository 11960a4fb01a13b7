"""The service that keeps a proposal ready.

Mail is hostile, so the long-lived process never reads any. It waits for changes, decides
when to act (`loop`), and starts short-lived children: a `survey` that takes in new mail and the
plug-in's records, and a retune when what it found has changed. It never changes a score.
"""
