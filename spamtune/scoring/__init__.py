"""SpamAssassin's arithmetic, over many messages at once. No I/O.

A message's total is the sum of the scores of the rules that it hits, rounded to three decimals; it
is spam from `required_score` up. Meta rules are expressions over other rules' hits, and Bayes rules
are bands of a probability. A hit that could not be evaluated is unknown (NaN), never a miss.
"""
