"""The only code that runs SpamAssassin."""
