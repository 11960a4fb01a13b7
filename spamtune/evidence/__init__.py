"""Every source of rule hits, gathered into one matrix."""
