"""The only code that runs the installed SpamAssassin.

A Perl `helper` loads its library and answers requests: describe a `site`'s configuration, scan a
message, teach or dump Bayes (`learning`). Apart from teaching, it touches none of production's
data. `hosts` finds the programs that scan the site's mail.
"""
