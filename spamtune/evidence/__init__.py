"""Join every source of rule hits into one HitMatrix for each score set.

SpamAssassin has four score sets: with or without network tests, and with or without Bayes. Local
hits can be had from a rescan at any time. Network hits are true only as recorded at delivery. Bayes
recognises mail that it has learned, so its hits are recorded, or worked out as if it had not met
the message.
"""
