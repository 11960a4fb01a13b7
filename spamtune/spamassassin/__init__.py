"""Every call to the installed SpamAssassin."""
