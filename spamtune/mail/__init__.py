"""From folders and mailboxes to labelled messages in the store.

A message is named by a digest of its content, once every filter's markup is taken out (`clean`), so
that copies and moves are recognised. Its label comes from where it lies and where it lay before
(`collect`, `filings`). `intake` is the one way in, and `forgetting` the way out.
"""
