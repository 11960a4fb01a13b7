"""Network functions in rules that lack `tflags net`. Under local tests they run, and miss."""

from spamtune.engine.evals._common import never
from spamtune.engine.registry import Check, EvalRule, eval_function


def _misses(rule: EvalRule, *arguments: bytes) -> Check:
    return never


eval_function(
    "DKIM",
    *("check_dkim_dependable", "check_dkim_signed", "check_dkim_testing", "check_dkim_valid"),
    *("check_dkim_valid_author_sig", "check_dkim_valid_envelopefrom", "check_dkim_verified"),
    *("check_arc_signed", "check_arc_valid"),
)(_misses)
eval_function("DNSEval", "check_rbl", "check_rbl_sub", "check_rbl_txt", "check_dns_sender")(_misses)
eval_function("URIDNSBL", "check_uridnsbl")(_misses)
