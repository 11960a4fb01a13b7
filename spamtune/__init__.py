"""Fit Apache SpamAssassin's scores to a site's own mail.

Mail becomes rule hits, the hits a HitMatrix, a fit to that a Proposal, and the proposal a block in
local.cf. `retune.py` shows the whole way on one page.
"""
