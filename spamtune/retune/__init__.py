"""From evidence to a proposal. `pipeline` reads top to bottom; the rest does no I/O."""
