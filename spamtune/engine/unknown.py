"""The third answer, beside hit and miss."""


class Unknown(Exception):
    """The engine cannot tell what SpamAssassin would say. The text is the reason, for an admin.

    Raised while a rule is compiled, it makes the rule not native. Raised while a message is
    scanned, it makes the rules that needed the answer unknown for that message alone.
    """
