"""Search for scores that make fewer errors. No I/O.

A total is a sum of scores, so a Problem is a sparse matrix of hits with bounds on each score, and a
whole population is judged in one product. Losing good mail and missing spam pull apart, so most
algorithms return a front of candidates and leave the choice to the caller.
"""
