"""Mail servers as their admins set them up, before spamtune comes."""

from contextlib import contextmanager
from dataclasses import dataclass

from tests.hosts.guest import Guest
from tests.hosts.images import DEBIAN_12, DEBIAN_13, DOMAIN, MIRROR, Image
from tests.hosts.traffic import PASSWORD, USERS, dns_records

LOCAL_CF = "/etc/spamassassin/local.cf"


def _appended(path, text):
    return f"cat >> {path} <<'END'\n{text.strip()}\nEND\n"


_FOLDERS = """
namespace inbox {
  mailbox Junk {
    auto = subscribe
  }
  mailbox Archive {
    auto = subscribe
    special_use = \\Archive
  }
}
protocol lmtp {
  %s
}
service lmtp {
  inet_listener lmtp {
    port = 24
    %s = 127.0.0.1
  }
}
auth_username_format = %s
"""
_FOLDERS_2_3 = _FOLDERS % ("mail_plugins = $mail_plugins sieve", "address", "%Ln")
_FOLDERS_2_3 += "plugin {\n  sieve_before = /etc/dovecot/junk.sieve\n}\n"
_FOLDERS_2_4 = _FOLDERS % ("mail_plugins {\n sieve = yes\n}", "listen", "%{user | username}")
_FOLDERS_2_4 += "sieve_script junk {\n  type = before\n  path = /etc/dovecot/junk.sieve\n}\n"
_JUNK = _appended(
    "/etc/dovecot/junk.sieve",
    'require "fileinto";\nif header :is "X-Spam-Flag" "YES" { fileinto "Junk"; }',
)
_DOVECOT_CONF = "/etc/dovecot/conf.d/99-site.conf"
_SYSTEM_USERS = "".join(
    f"useradd --create-home {user}; echo '{user}:{PASSWORD}' | chpasswd\n" for user in USERS
)
_VIRTUAL_USERS = (
    "useradd --system --user-group --home-dir /var/vmail vmail\n"
    f"install -d -m 700 -o vmail -g vmail /var/vmail /var/vmail/{DOMAIN}\n"
    "sed -i 's/^!include auth-system/#&/' /etc/dovecot/conf.d/10-auth.conf\n"
    + _appended("/etc/dovecot/users", "\n".join(f"{u}:{{PLAIN}}{PASSWORD}" for u in USERS))
)
_HOME_MAILDIRS = (
    _SYSTEM_USERS
    + _JUNK
    + _appended(_DOVECOT_CONF, _FOLDERS_2_3 + "mail_location = maildir:~/Maildir")
)
_VIRTUAL_MAILDIRS = (
    _VIRTUAL_USERS
    + _JUNK
    + _appended(
        _DOVECOT_CONF,
        f"""{_FOLDERS_2_3}
mail_location = maildir:/var/vmail/{DOMAIN}/%n
first_valid_uid = 100
passdb {{
  driver = passwd-file
  args = /etc/dovecot/users
}}
userdb {{
  driver = static
  args = uid=vmail gid=vmail home=/var/vmail/{DOMAIN}/%n
}}""",
    )
)
_VIRTUAL_MAILDIRS_2_4 = (
    _VIRTUAL_USERS
    + _JUNK
    + _appended(
        _DOVECOT_CONF,
        f"""{_FOLDERS_2_4}
mail_driver = maildir
mail_home = /var/vmail/{DOMAIN}/%{{user}}
mail_path = %{{home}}/Maildir
mail_inbox_path =
mail_uid = vmail
mail_gid = vmail
first_valid_uid = 100
passdb passwd-file {{
  passwd_file_path = /etc/dovecot/users
}}
userdb static {{
}}""",
    )
)
_TO_DOVECOT = "postconf -e mailbox_transport=lmtp:inet:127.0.0.1:24\n"
_TO_VIRTUAL_USERS = (
    f"postconf -e mydestination=localhost virtual_mailbox_domains={DOMAIN} "
    "virtual_transport=lmtp:inet:127.0.0.1:24\n"
)
_MILTER = """
postconf -e smtpd_milters=unix:/spamass/spamass.sock \
  'milter_connect_macros=j {daemon_name} v {if_name} _'
"""
_BACK_FROM_FILTER = """
postconf -M '127.0.0.1:10025/inet=127.0.0.1:10025 inet n - y - - smtpd -o content_filter='
postconf -e minimal_backoff_time=2s maximal_backoff_time=4s queue_run_delay=2s
"""
_SMALL_BAYES = _appended(LOCAL_CF, "bayes_min_ham_num 20\nbayes_min_spam_num 20")
_POSTFIX = DEBIAN_12.having("postfix")


@dataclass(frozen=True)
class Site:
    image: Image
    set_up: str
    unit: str  # of the scanner
    is_ready: str = "spamc -K"

    @contextmanager
    def booted(self, shared=()):
        script = self.set_up + "sievec /etc/dovecot/junk.sieve\nmkdir -p /etc/dns.d\n"
        script += _appended("/etc/dns.d/senders", dns_records())
        with Guest(self.image.then(script), shared) as guest:
            self.wait_until_ready(guest)
            yield guest

    def wait_until_ready(self, guest):
        guest.wait_for(self.unit, lambda: guest.attempt(self.is_ready).returncode == 0)
        guest.wait_for("SMTP and IMAP", lambda: all(map(guest.listens, (24, 25, 143))))


MILTER = Site(
    _POSTFIX.having("spamd", "spamass-milter"),
    _HOME_MAILDIRS + _TO_DOVECOT + _MILTER,
    "spamd.service",
)

AMAVIS = Site(
    _POSTFIX.having("amavisd-new", "redis-server"),
    _VIRTUAL_MAILDIRS
    + _TO_VIRTUAL_USERS
    + _BACK_FROM_FILTER
    + _SMALL_BAYES
    + """
postconf -M 'amavis/unix=amavis unix - - y - 2 smtp -o smtp_send_xforward_command=yes'
postconf -e content_filter=amavis:[127.0.0.1]:10024
sed -i '/bypass_spam_checks_maps/,+1 s/^#//' /etc/amavis/conf.d/15-content_filter_mode
sed -i '$i $final_spam_destiny = D_PASS;' /etc/amavis/conf.d/50-user
"""
    + _appended(
        LOCAL_CF,
        "bayes_store_module Mail::SpamAssassin::BayesStore::Redis\n"
        "bayes_sql_dsn server=127.0.0.1:6379",
    ),
    "amavis.service",
    "exec 3<> /dev/tcp/127.0.0.1/10024; head -n 1 <&3 | grep ^220; echo QUIT >&3",
)

_SQL = f"""
CREATE DATABASE spamassassin; USE spamassassin;
CREATE USER spamd@localhost IDENTIFIED BY 'guest'; GRANT ALL ON spamassassin.* TO spamd@localhost;
SOURCE /usr/share/doc/spamassassin/sql/bayes_mysql.sql;
SOURCE /usr/share/doc/spamassassin/sql/userpref_mysql.sql;
INSERT INTO userpref (username, preference, value) VALUES ('{USERS[1]}', 'required_score', '4');
"""
SQL = Site(
    _POSTFIX.having("spamd", "mariadb-server", "libdbd-mysql-perl"),
    _VIRTUAL_MAILDIRS
    + _TO_VIRTUAL_USERS
    + _SMALL_BAYES
    + _appended("/root/tables.sql", _SQL)
    + """
cd /tmp; dpkg-deb -x /var/cache/apt/archives/spamassassin_4*.deb docs
sed -i 's,/usr/share/doc,/tmp/docs&,' /root/tables.sql
mariadbd-safe --skip-networking & mariadb-admin --wait=600 ping
mariadb < /root/tables.sql; mariadb-admin shutdown; wait
echo 'OPTIONS="--max-children 2 -x -q -u debian-spamd"' >> /etc/default/spamd
postconf -M 'spamc/unix=spamc unix - n n - 2 pipe user=debian-spamd argv=/usr/bin/spamc -u ${user} \
-e /usr/sbin/sendmail -oi -f ${sender} -- ${recipient}'
postconf -P smtp/inet/content_filter=spamc
postconf -e spamc_destination_recipient_limit=1
"""
    + _appended(
        LOCAL_CF,
        """
bayes_store_module Mail::SpamAssassin::BayesStore::MySQL
bayes_sql_dsn DBI:mysql:spamassassin:127.0.0.1
bayes_sql_username spamd
bayes_sql_password guest
user_scores_dsn DBI:mysql:spamassassin:127.0.0.1
user_scores_sql_username spamd
user_scores_sql_password guest
""",
    ),
    "spamd.service",
    "mariadb-admin ping; spamc -K",
)

EXIM = Site(
    DEBIAN_13.having("exim4-daemon-heavy", "spamd"),
    _VIRTUAL_MAILDIRS_2_4
    + _appended(
        "/etc/exim4/spam.acl",
        """
warn spam = Debian-exim:true
     add_header = X-Spam_score: $spam_score\\nX-Spam_report: $spam_report
warn spam = Debian-exim
     add_header = X-Spam-Flag: YES
""",
    )
    + _appended("/etc/exim4/conf.d/main/00_site", "CHECK_DATA_LOCAL_ACL_FILE = /etc/exim4/spam.acl")
    + _appended(
        "/etc/exim4/conf.d/router/250_dovecot",
        "dovecot:\n driver = manualroute\n domains = +local_domains\n self = send\n"
        " route_list = * 127.0.0.1\n transport = dovecot",
    )
    + _appended(
        "/etc/exim4/conf.d/transport/30_dovecot",
        "dovecot:\n driver = smtp\n protocol = lmtp\n port = 24",
    )
    + """
sed -i "s/^dc_use_split_config=.*/dc_use_split_config='true'/" /etc/exim4/update-exim4.conf.conf
update-exim4.conf
""",
    "spamd.service",
)

# spamtune needs Debian 12's Python, and 3.4.6 is Debian 11's package.
OLD = Site(
    _POSTFIX.having("spamass-milter").then(
        f"echo 'deb {MIRROR} bullseye main' > /etc/apt/sources.list.d/bullseye.list\n"
        "apt-get update -qq; apt-get purge -y -qq spamassassin\n"
        "apt-get install -y -qq --no-install-recommends spamassassin/bullseye"
    ),
    _VIRTUAL_MAILDIRS + _TO_VIRTUAL_USERS + _MILTER + "systemctl enable spamassassin\n",
    "spamassassin.service",
)
