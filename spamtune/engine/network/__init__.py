"""Network rules: DNS lists, SPF and DKIM. Nothing imports this unless `network.enabled` is set."""
