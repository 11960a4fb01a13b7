# SPDX-License-Identifier: Apache-2.0
#
# Append a line of JSON to a log for each scan: rule names, numbers and digests, never text.
#
# The log is a fixed ring of files, so it stays bounded with nobody reading it. They are opened
# ahead of any scan, because a root spamd changes user for every message. Nothing here takes a
# lock or waits, and a failure costs only the record.

package Mail::SpamAssassin::Plugin::Spamtune;

use strict;
use warnings;

use Digest::SHA qw(sha256_hex);
use Fcntl qw(O_APPEND O_CREAT O_EXCL O_NOFOLLOW O_NONBLOCK O_WRONLY);
use File::Spec ();
use List::Util qw(first min reduce);
use Mail::SpamAssassin::Logger qw(info);
use Mail::SpamAssassin::Util qw(untaint_var);
use Scalar::Util qw(looks_like_number);
use Time::HiRes ();

use parent 'Mail::SpamAssassin::Plugin';

use constant {
  LOG_FILES       => 8,
  DAYS_KEPT       => 7,
  RULE_LISTS_KEPT => 32,
  RETRY_SECONDS   => 60,
  SECONDS_A_DAY   => 86_400,
  BODY_BYTES      => 16_384,     # amavis passes on only the start of a large message
  APPEND          => O_WRONLY | O_APPEND | O_NOFOLLOW | O_NONBLOCK,
};
use constant DYNAMIC_RULES => qw(AWL TXREP SHORTCIRCUIT);

sub new {
  my ($class, $main) = @_;
  my $self = $class->SUPER::new($main);
  $main->{conf}{parser}->register_commands([
    { setting => 'spamtune_log_dir', default => '/var/spool/spamtune', is_admin => 1,
      type => $Mail::SpamAssassin::Conf::CONF_TYPE_STRING },
    { setting => 'spamtune_log_megabytes', default => 256, is_admin => 1,
      type => $Mail::SpamAssassin::Conf::CONF_TYPE_NUMERIC },
  ]);
  $self->{loaded} = Time::HiRes::time();
  return $self;
}

sub finish_parsing_end {
  my ($self, $event) = @_;
  return if $self->{main}{lint_rules} || $ENV{SPAMTUNE_RESCAN};
  my $conf = $event->{conf};
  $self->{directory}  = untaint_var($conf->{spamtune_log_dir});
  $self->{file_bytes} = $conf->{spamtune_log_megabytes} * 2**20 / LOG_FILES;
  $self->{rule_list}  = rule_list($conf);
  $self->{rules_id}   = substr sha256_hex($self->{rule_list}), 0, 16;
  # Before any recipient's preferences change them.
  $self->{site_scores}   = [ map { +{%$_} } @{ $conf->{scoreset} } ];
  $self->{site_required} = $conf->{required_score};
  $self->log_files;
  return;
}

# A root spamd parses its configuration as nobody; this is the only hook that it calls as root.
sub spamd_child_init {
  my ($self) = @_;
  delete $self->{tried};
  $self->log_files if $self->{directory};
  return;
}

sub check_end {
  my ($self, $event) = @_;
  return if !$self->{directory};
  my $scan = $event->{permsgstatus};
  my ($head, $body) = split /\n\r?\n/, $scan->{msg}->get_pristine, 2;
  my $fields = identifying_fields($head // '');
  return if is_self_test($fields);
  my $line = $self->record($scan, $fields, $body // '');
  my $file = $self->file_with_room(length $line);
  return if $file && syswrite $file, $line;
  info("spamtune: cannot record scans in $self->{directory}; run spamtune doctor")
    if !$self->{warned}++;
  return;
}

sub identifying_fields {
  my ($head) = @_;
  my %fields = (from => [], 'message-id' => [], received => []);
  $head = "\n$head";
  push @{ $fields{ lc $1 } }, $2
    while $head =~ /\n(From|Message-ID|Received)[ \t]*:(.*(?:\n[ \t].*)*)/giaa;
  return \%fields;
}

# spamd's warm-up and spamtune's probe. A sender can copy the id, but cannot avoid a Received.
sub is_self_test {
  my ($fields) = @_;
  return !@{ $fields->{received} }
    && "@{ $fields->{'message-id'} }" =~ /\@(?:spamassassin_spamd_init|spamtune\.invalid)>/;
}

# The line break in front parts a record from one that a full disk cut short.
sub record {
  my ($self, $scan, $fields, $body) = @_;
  my $conf = $scan->{conf};
  my %hits;
  $hits{$_}++ for @{ $scan->{test_names_hit} }, @{ $scan->{subtest_names_hit} };
  my %dynamic = map { $_ => $conf->{scores}{$_} + 0 } grep { $hits{$_} } DYNAMIC_RULES;
  return sprintf qq(\n{"v":1,"time":%.6f,"set":%d,"rules":"%s","content":"%s","trace":"%s",)
    . qq("complete":%s,"score":%.3f,"required":%.3f,"bayes":%s,"dynamic":%s,"hits":%s,)
    . qq("loaded":%.6f,"site_required":%.3f,"host_required":%s,"own":%s,"database":%s}\n),
    Time::HiRes::time(), $conf->get_score_set, $self->{rules_id},
    content_digest($fields, $body), digest(squeezed($fields->{received}[0] // '')),
    is_complete($scan) ? 'true' : 'false', $scan->{score}, $conf->{required_score},
    $scan->{bayes_score} // 'null', json_numbers(\%dynamic), json_numbers(\%hits),
    $self->{loaded}, $self->{site_required}, amavis_level() // 'null',
    json_numbers($self->own_scores($scan)), bayes_database($scan) // 'null';
}

# The rules that hit and were worth other points than the site's files give them.
sub own_scores {
  my ($self, $scan) = @_;
  my ($used, $site) = ($scan->{conf}{scores}, $self->{site_scores}[ $scan->{conf}->get_score_set ]);
  my %own = map { $_ => $used->{$_} + 0 }
    grep { defined $used->{$_} && $used->{$_} != ($site->{$_} // 0) } @{ $scan->{test_names_hit} };
  delete @own{ (DYNAMIC_RULES) };
  return \%own;
}

# amavis ignores required_score.
sub amavis_level {
  no warnings 'once';
  my $level = min grep { looks_like_number($_) && abs($_) < 1e6 }
    $Amavis::Conf::sa_tag2_level_deflt, $Amavis::Conf::sa_kill_level_deflt;
  return defined $level ? sprintf('%.3f', $level) : undef;
}

# A digest of the name that spamtune/spamassassin/learning.py gives it, which may be a recipient's.
sub bayes_database {
  my ($scan) = @_;
  my ($main, $conf) = @$scan{qw(main conf)};
  return if !$main->{bayes_scanner} || !$conf->{use_bayes};
  my $store = $conf->{bayes_store_module} // '';
  my $name  = $store =~ /Redis/ ? ''
    : $store =~ /SQL/ ? $conf->{bayes_sql_override_username} || $main->{username} // ''
    : File::Spec->canonpath($main->sed_path($conf->{bayes_path}) // '');
  return '"' . digest(squeezed($name)) . '"';
}

sub is_complete {
  my ($scan) = @_;
  no warnings 'once';
  # Read the last answer; asking is_dns_available could start a test that takes seconds.
  my $dns_was_down = ($scan->{conf}->get_score_set & 1)
    && $scan->{conf}{dns_available} ne 'no'
    && !($Mail::SpamAssassin::Dns::IS_DNS_AVAILABLE // 1);
  return !($dns_was_down || $scan->{deadline_exceeded} || $scan->{shortcircuit_type});
}

# spamtune/delivery/matching.py computes the same digests from the delivered message.
sub content_digest {
  my ($fields, $body) = @_;
  my @values = map { squeezed(join '', @{ $fields->{$_} }) } qw(from message-id);
  return digest(join "\n", @values, substr squeezed($body), 0, BODY_BYTES);
}

# Without what delivery may change: folding, line ends and the quoting of "From " lines.
sub squeezed {
  my ($text) = @_;
  utf8::encode($text) if !utf8::downgrade($text, 1);
  $text =~ tr/\0\t\n\r >//d;
  return $text;
}

sub digest { return substr sha256_hex($_[0]), 0, 32 }

sub json_numbers {
  my ($numbers) = @_;
  my @names = sort grep { !tr/A-Za-z0-9_//c } keys %$numbers;
  return '{' . join(',', map { qq("$_":$numbers->{$_}) } @names) . '}';
}

# Which rules can hit, with a bit for each score set: any other is unknown, not a miss.
sub rule_list {
  my ($conf) = @_;
  my %sets;
  for my $name (grep { !/\ASPAMTUNE_/ } keys %{ $conf->{test_types} }) {
    $sets{$name} |= 1 << $_ for grep { ($conf->{scoreset}[$_]{$name} // 0) != 0 } 0 .. 3;
  }
  return json_numbers(\%sets) . "\n";
}

# Each file holds records of one day.
sub file_with_room {
  my ($self, $length) = @_;
  if ($self->{current}) {
    my ($links, $size, $written) = (stat $self->{current})[3, 7, 9];
    return $self->{current}
      if $links && day($written) == day(time) && $size + $length <= $self->{file_bytes};
  }
  return $self->{current} = $self->next_file($length);
}

sub day { return int($_[0] / SECONDS_A_DAY) }

# The stalest is emptied when no other has room.
sub next_file {
  my ($self, $length) = @_;
  my @files = $self->log_files;
  return if !@files || $length > $self->{file_bytes};
  my $current = first { $_->{size} && !$_->{days} && $_->{size} + $length <= $self->{file_bytes} }
    @files;
  $current ||= first { !$_->{size} } @files;
  return $current->{handle} if $current;
  my $stalest = reduce { $a->{seconds} >= $b->{seconds} ? $a : $b } @files;
  return truncate($stalest->{handle}, 0) && $stalest->{handle};
}

# The open files with their sizes and ages, once expired ones have been emptied.
sub log_files {
  my ($self) = @_;
  my $now = Time::HiRes::time();
  $self->open_log if !$self->{handles} && abs($now - ($self->{tried} // 0)) >= RETRY_SECONDS;
  my @files;
  for my $handle (@{ $self->{handles} // [] }) {
    my ($links, $size, $written) = (Time::HiRes::stat($handle))[3, 7, 9];
    if (!$links) {
      delete @$self{qw(handles tried)};
      return;
    }
    my $days = abs(day($now) - day($written));
    $size = 0 if $size && $days >= DAYS_KEPT && truncate $handle, 0;
    push @files, { handle => $handle, size => $size, days => $days, seconds => abs($now - $written) };
  }
  return @files;
}

sub open_log {
  my ($self) = @_;
  $self->{tried} = Time::HiRes::time();
  my @handles = grep { $_ } map { $self->open_file("hits-$_.jsonl") } 0 .. LOG_FILES - 1;
  return if @handles < LOG_FILES || !$self->save_rule_list;
  $self->{handles} = \@handles;
  delete $self->{current};
  return;
}

sub open_file {
  my ($self, $name) = @_;
  my $path = "$self->{directory}/$name";
  if (sysopen my $new, $path, APPEND | O_CREAT | O_EXCL, 0640) {
    chmod 0640, $new;
    # One scan by root must not lock the scanning account out.
    chown untaint_var((stat $self->{directory})[4]), -1, $new if $> == 0;
    return $new;
  }
  sysopen my $old, $path, APPEND or return;
  return -f $old && (stat _)[3] == 1 ? $old : ();
}

sub save_rule_list {
  my ($self) = @_;
  my $file = $self->open_file("rules-$self->{rules_id}.json") or return;
  my $length = length $self->{rule_list};
  if (-s $file != $length) {
    truncate $file, 0;
    return if (syswrite($file, $self->{rule_list}) // 0) != $length;
  }
  utime undef, undef, $file;
  opendir my $listing, $self->{directory} or return 1;
  my %age = map { $_ => -M $_ // 0 }
    map { /\A(rules-[0-9a-f]{16}\.json)\z/ ? untaint_var("$self->{directory}/$1") : () }
    readdir $listing;
  my @newest_first = sort { $age{$a} <=> $age{$b} } keys %age;
  unlink @newest_first[RULE_LISTS_KEPT .. $#newest_first];
  return 1;
}

1;
