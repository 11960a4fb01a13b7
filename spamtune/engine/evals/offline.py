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
eval_function(
    "DNSEval",
    *("check_dns_sender", "check_rbl", "check_rbl_envfrom", "check_rbl_from_domain"),
    *("check_rbl_from_host", "check_rbl_headers", "check_rbl_ns_from", "check_rbl_rcvd"),
    *("check_rbl_sub", "check_rbl_txt"),
)(_misses)
eval_function(
    "HashBL",
    *("check_hashbl_attachments", "check_hashbl_bodyre", "check_hashbl_emails"),
    *("check_hashbl_tag", "check_hashbl_uris"),
)(_misses)
eval_function("URIDNSBL", "check_uridnsbl")(_misses)
