"""Find the rules that a site's mail does not need, to scan faster.

Correlation-based feature selection (`selection`) keeps features that predict the label and not each
other, and `classifiers` measures what is lost. For rules, `tradeoff` orders them by the errors that
they prevent for the time that they take, `pruning` tries the result in SpamAssassin, and `zeros`
writes the file that switches them off.
"""
