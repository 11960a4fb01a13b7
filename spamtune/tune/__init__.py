"""From a HitMatrix to a proven proposal. No I/O.

History is replayed in rounds (`replay`): fit on the mail up to some moment, then meet the mail that
came next. The default tuner makes a few penalised logistic fits (`fit`), with some rules of its own
making (`generated`), and evolves a `blend` of them. `guards` judge the result on the later mail,
and `propose` says what may go live.
"""
