"""The native rule engine: SpamAssassin's hits for a message, without Perl.

Rules are read from the site as data and compiled into a `program`. A message is parsed once into
the views that rules test (`message`, `headers`), a `prefilter` finds the few patterns that could
match, and only those are run. Whatever the engine cannot tell is unknown, never a miss.

The aim is the hits that the site's SpamAssassin gives, so its quirks are kept. For example, a meta
that scores 0 and comes out true never finishes, and the metas above it miss.
"""
