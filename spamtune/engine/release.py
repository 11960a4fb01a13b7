"""What the release of SpamAssassin that the engine follows offers to configuration files."""

FOLLOWED_VERSION = "4.0.1"
# Those whose patterns and metas the engine is proven to run alike, and the very builds compared.
MATCHED_VERSIONS = (FOLLOWED_VERSION, "4.0.3")
COMPARED_BUILDS = (FOLLOWED_VERSION, "4.0.3-rc1")
VERSION = "4.000001"  # as conditions see it
PERL_VERSION = "5.036000"
PLUGIN_PREFIX = "Mail::SpamAssassin::Plugin::"


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What the `.pre` files load as shipped.
DEFAULT_PLUGINS = _names(
    """AskDNS AutoLearnThreshold Bayes BodyEval Check DKIM DMARC DNSEval FreeMail HTMLEval
    HTTPSMismatch HashBL HeaderEval ImageInfo MIMEEval MIMEHeader Pyzor Razor2 RelayEval
    ReplaceTags SPF SpamCop URIDNSBL URIDetail URIEval VBounce WLBLEval WelcomeListSubject"""
)
STOCK_PLUGINS = DEFAULT_PLUGINS | _names(
    """ASN AWL AccessDB AntiVirus AuthRes DCC DecodeShortURLs ExtractText FromNameSpoof OLEVBMacro
    PDFInfo Phishing RelayCountry ResourceLimits Reuse Rule2XSBody Shortcircuit Test TextCat TxRep
    URILocalBL"""
)
RENAMED_PLUGINS = {"Dmarc": "DMARC", "WhiteListSubject": "WelcomeListSubject"}

# The answers to `can(Mail::SpamAssassin::Conf::NAME)`.
CORE_FEATURES = _names("has_tflags_nosubject has_tflags_nolog perl_min_version_5010000") | {
    f"feature_{name}"
    for name in _names(
        """bayes_auto_learn_on_error bayes_stopwords blocklist_welcomelist bug6558_free
        capture_rules compile_regexp dns_block_rule dns_local_ports_permit_avoid
        dns_query_restriction edns geodb get_host header_address_parser header_first_last
        header_match_many local_tests_only meta_rules_matching originating_ip_headers
        registryboundaries subjprefix uri_host_listed welcomelist_blocklist yesno_takes_args"""
    )
}
# The answers to `can(Mail::SpamAssassin::Plugin::PLUGIN::has_NAME)`.
PLUGIN_FEATURES = {
    "ASN": _names("asn_geodb asn_lookup_ipv6 check_asn check_asn_tag"),
    "AskDNS": _names("tag_header"),
    "BodyEval": _names("check_body_length plaintext_body_sig_ratio"),
    "DKIM": _names("arc"),
    "DNSEval": _names("tflags_domains_only tflags_ips_only"),
    "DecodeShortURLs": _names(
        """autoclean clear get max_redirections short_url short_url_code short_url_redir timeout
        user_agent"""
    ),
    "HashBL": _names(
        """hashbl_attachments hashbl_bodyre hashbl_bodyre_num hashbl_email_domain
        hashbl_email_domain_alias hashbl_email_regex hashbl_email_welcomelist
        hashbl_email_whitelist hashbl_emails hashbl_ignore hashbl_sha256 hashbl_tag hashbl_uris"""
    ),
    "MIMEEval": _names("check_abundant_unicode_ratio check_for_ascii_text_illegal check_qp_ratio"),
    "MIMEHeader": _names("all_header capture_rules tflags_concat tflags_multiple tflags_range"),
    "OLEVBMacro": _names("olemacro_mhtml_uri olemacro_redirect_uri olertfobject"),
    "Pyzor": _names("fork perl"),
    "Razor2": _names("fork"),
    "SPF": _names("check_for_spf_errors check_spf_skipped_noenvfrom"),
    "URIDNSBL": _names(
        """subtest_for_ranges tflags_domains_only tflags_notrim uridnsbl_a_ns uridnsbl_for_a
        uridnsbl_skip_mailto"""
    ),
    "URIDetail": _names("host_key"),
}

# The settings that the rest of spamtune asks a RuleSet for.
DEFAULT_SETTINGS = {
    "required_score": "5",
    "bayes_auto_learn": "1",
    "bayes_auto_learn_on_error": "0",
    "bayes_auto_learn_threshold_nonspam": "0.1",
    "bayes_auto_learn_threshold_spam": "12",
    "bayes_min_ham_num": "200",
    "bayes_min_spam_num": "200",
    "bayes_use_hapaxes": "1",
    "skip_rbl_checks": "0",
    "skip_uribl_checks": "0",
    "use_bayes_rules": "1",
    "use_learner": "1",
}


def plugin_name(package: str) -> str:
    """`FreeMail` for the stock plug-in's package; any other package as it is."""
    name = package.removeprefix(PLUGIN_PREFIX)
    name = RENAMED_PLUGINS.get(name, name)
    return name if package.startswith(PLUGIN_PREFIX) and name in STOCK_PLUGINS else package
