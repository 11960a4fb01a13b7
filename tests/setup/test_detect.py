"""Hosts as their packages and admins configure them."""

from pathlib import Path

import pytest

from spamtune.config_file import parse_config
from spamtune.setup.detect import Tree, config_text, detect

SPAMD = {"etc/default/spamd": 'OPTIONS="--create-prefs --max-children 5 --helper-home-dir"\n'}
AMAVIS = """
$sa_tag2_level_deflt = 6.31; # add headers
#$sa_kill_level_deflt = 3;
$sa_kill_level_deflt = 8;
$final_spam_destiny = D_DISCARD;
$sa_local_tests_only = 0;
"""
EXIM = """
  warn spam = nobody:true
    condition = ${if >={$spam_score_int}{60}}
  # deny condition = ${if >{$spam_score_int}{20}}
  deny message = no
    condition = ${if >{$spam_score_int}{150}}
"""


def configured(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    host = detect(Tree(tmp_path))
    text = config_text(host, Path("/var/lib/spamtune"))
    return host, parse_config(text.encode(), Path("/etc/spamtune/spamtune.yaml"))


def test_a_root_spamd_has_no_one_bayes_database_to_teach(tmp_path):
    host, config = configured(tmp_path, SPAMD)
    assert (host.scanner.name, host.log_owner, config.score_set) == ("spamd", "root", "auto")
    assert (config.bayes.user, config.bayes.teach) == (None, False)


def test_a_site_wide_bayes_path_can_be_taught(tmp_path):
    local_cf = {"etc/spamassassin/local.cf": "bayes_path /var/lib/bayes/bayes\n"}
    assert configured(tmp_path, SPAMD | local_cf)[1].bayes.teach


def test_rhel_with_local_tests_under_one_account(tmp_path):
    files = {
        "etc/sysconfig/spamassassin": 'SPAMDOPTIONS="-c -m5 -H -L -x -u spamd"\n',
        "etc/mail/spamassassin/local.cf": "required_hits 5\n",
    }
    host, config = configured(tmp_path, files)
    assert (config.site_dir, config.score_set) == (Path("/etc/mail/spamassassin"), 2)
    assert (config.bayes.user, config.bayes.teach, host.log_owner) == ("spamd", True, "spamd")


@pytest.mark.parametrize(
    ("options", "local_cf", "is_one"),
    [
        ("-u spamd", "", False),
        ("-u spamd --nouser-config", "", True),
        ("-u spamd -x", "bayes_store_module X::MySQL\n", False),
        ("-u spamd -x", "bayes_store_module X::MySQL\nbayes_sql_override_username all\n", True),
        ("-u spamd", "bayes_store_module X::Redis\n", True),
    ],
)
def test_a_spamd_under_one_account_may_still_have_a_database_for_each_recipient(
    tmp_path, options, local_cf, is_one
):
    files = {"etc/default/spamd": f'OPTIONS="{options}"\n', "etc/spamassassin/local.cf": local_cf}
    assert configured(tmp_path, files)[1].bayes.teach == is_one


def test_mimedefangs_threshold_is_the_real_one(tmp_path):
    files = {"etc/mail/sa-mimedefang.cf": "required_hits 5.5\n"}
    assert configured(tmp_path, files)[1].host_threshold == 5.5


def test_virtual_users_each_have_their_own_bayes(tmp_path):
    options = "OPTIONS='-x -u vmail --virtual-config-dir=/var/vmail/%d/%l'\n"
    assert not configured(tmp_path, {"etc/default/spamd": options})[1].bayes.teach


@pytest.mark.parametrize("file", ["etc/amavis/conf.d/20-defaults", "etc/amavisd/amavisd.conf"])
def test_amavis_decides_by_its_own_levels(tmp_path, file):
    host, config = configured(tmp_path, SPAMD | {file: AMAVIS})
    assert (config.outside_thresholds, config.reject_levels) == ((6.31,), (8,))
    assert (config.bayes.user, host.log_owner, config.score_set) == ("amavis", "amavis", "auto")


def test_amavis_is_trusted_under_the_mail_name_too(tmp_path):
    files = {"etc/amavisd.conf": AMAVIS, "etc/hostname": "mx1\n", "etc/mailname": "example.org\n"}
    assert configured(tmp_path, files)[1].live.trusted_hosts == ("mx1", "example.org")


def test_a_later_amavis_file_wins_and_passed_spam_is_not_rejected(tmp_path):
    files = {
        "etc/amavis/conf.d/20-defaults": AMAVIS,
        "etc/amavis/conf.d/50-user": "$final_spam_destiny=D_PASS;\n$daemon_user = 'vscan';\n",
    }
    config = configured(tmp_path, files)[1]
    assert (config.outside_thresholds, config.reject_levels) == ((6.31, 8), ())
    assert config.bayes.user == "vscan"


@pytest.mark.parametrize(
    ("files", "user", "score_set", "thresholds", "reject_levels"),
    [
        ({"etc/mail/sa-mimedefang.cf": "required_hits 5.5\n"}, "defang", 2, (5.5,), ()),
        ({"etc/default/spampd": "USERID=filter\nLOCALONLY=1\n"}, "filter", 2, (), ()),
        ({"etc/default/spampd": "LOCALONLY=0\n"}, "spampd", "auto", (), ()),
        ({"etc/exim4/conf.d/acl/40_data": EXIM}, None, "auto", (6,), (15.1,)),
        ({"etc/default/spamass-milter": 'OPTIONS="-u x -r 12"\n'}, None, "auto", (), (12,)),
        ({"etc/default/spamass-milter": 'OPTIONS="-r -1"\n'}, None, "auto", (), ()),
        (
            {
                "etc/MailScanner/MailScanner.conf": "Run As User = postfix\n"
                "Required SpamAssassin Score = 6\nHigh SpamAssassin Score = 10\n"
            },
            *("postfix", "auto", (6,), (10,)),
        ),
    ],
)
def test_other_hosts(tmp_path, files, user, score_set, thresholds, reject_levels):
    config = configured(tmp_path, SPAMD | files)[1]
    assert (config.bayes.user, config.score_set) == (user, score_set)
    assert (config.outside_thresholds, config.reject_levels) == (thresholds, reject_levels)


@pytest.mark.parametrize(
    ("options", "home"), [("", "/var/cache/spampd"), ("--homedir=/srv/filter", "/srv/filter")]
)
def test_spampd_keeps_bayes_outside_its_accounts_home(tmp_path, options, home):
    config = configured(tmp_path, {"etc/default/spampd": f'ADDOPTS="{options}"\nLOCALONLY=1\n'})[1]
    assert (config.bayes.path, config.bayes.teach) == (Path(home, "bayes"), True)


def test_only_this_hosts_names_are_proposed_for_trust(tmp_path):
    hosts = "127.0.0.1 localhost\n127.0.1.1 mx1.example.org mx1\n10.0.0.2 mx2.example.org\n"
    config = configured(tmp_path, {"etc/hostname": "mx1\n", "etc/hosts": hosts})[1]
    assert config.live.trusted_hosts == ("mx1.example.org", "mx1")
