"""Network rules: DNS lists, SPF and DKIM. Nothing imports this unless `network.enabled` is set.

A time-out, SERVFAIL, REFUSED or a list's refusal code makes the rules that needed the answer
unknown, unless they hit on another. Two faults of SpamAssassin 4.0.1 are kept where that version is
installed, since production has them: name servers' addresses go to the `uridnsbl` rules with tflag
`a` instead of those with `ns`, and `check_dns_sender` never hits.
"""
