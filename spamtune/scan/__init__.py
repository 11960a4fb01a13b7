"""Run the local rules over stored mail.

Hits are cached by message and by rule, so only new mail and changed rules are run. There are two
back ends: SpamAssassin itself (`reference`), and the faster `native` engine, which hands over what
it cannot tell and is checked on a sample of each scan.
"""
