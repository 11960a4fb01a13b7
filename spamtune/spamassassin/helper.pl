# Drives the installed SpamAssassin library for spamtune; helper.py is the other end.
#
# Requests arrive on standard input and replies leave on standard output, as lists of byte
# strings: a line of lengths, then the strings. A request starts with its name and the seconds
# that it may take; a reply starts with "ok" or "error". The first request is `create`.
# The process ends when its input closes or its time is up, so it never outlives spamtune long.

use strict;
use warnings;
use feature 'state';

use B ();
use Digest::SHA;
use File::Basename qw(basename dirname);
use Mail::SpamAssassin;
use Mail::SpamAssassin::BayesStore::DBM;
use Mail::SpamAssassin::Util qw(untaint_var);
use Time::HiRes qw(clock_gettime CLOCK_THREAD_CPUTIME_ID);

use constant IDLE_SECONDS => 600;
use constant IS_VERSION_3 => $Mail::SpamAssassin::VERSION < 4;

my $main;         # the Mail::SpamAssassin object
my %edited;       # identity => text to read in place of that file's
my @unwritten;    # the edited files that do not exist yet
my $tokenizer;    # the Bayes plug-in
my %spent;        # CPU seconds by rule
my %harmless;     # plug-ins' hooks that were seen to change no rule
my %places;       # each rule's kind, priority and test
my %watched;      # what header rules ask for, by the name of the field
my @in_parts;     # what mimeheader rules ask for
our $selection;   # the rules that `examine` is running

my %requests = (
  create   => \&create,
  edit     => \&edit,
  load     => \&load,
  lint     => \&lint,
  isolate  => \&isolate,
  compile  => \&compile,
  fix_tags => \&fix_tags,
  scan     => \&scan,
  examine  => \&examine,
  watch    => \&watch,
  count    => \&count,
  adopt    => \&adopt,
  measure  => \&measure,
  profile  => \&profile,
  spent    => \&spent,
  tokenize => \&tokenize,
  probe    => \&probe,
  open     => \&open_bayes,
  learn    => \&learn,
  sync     => \&sync,
  backup   => \&backup,
  look_up  => \&look_up,
);

# Plug-ins may print, so the replies get a descriptor of their own.
open(my $replies, '>&', \*STDOUT) or die "cannot copy standard output: $!";
open(STDOUT, '>&', \*STDERR)      or die "cannot redirect standard output: $!";
binmode $_ for \*STDIN, $replies;
$replies->autoflush(1);

# However spamtune ends, a database that is open for writing must be closed and unlocked.
$SIG{PIPE} = 'IGNORE';
END { $main->finish_learner if $main && $main->{bayes_scanner} }

# SIGALRM keeps its default action: a handler would not interrupt a runaway pattern.
alarm IDLE_SECONDS;
while (my ($name, $seconds, @arguments) = receive()) {
  alarm untaint_var($seconds);
  my @reply = eval { ('ok', $requests{$name}->(@arguments)) };
  reply(@reply ? @reply : ('error', $@));
  alarm IDLE_SECONDS;
}

sub receive {
  my $lengths = readline(STDIN) // return;
  return map {
    my $field = '';
    read(STDIN, $field, $_) == $_ or exit 1;
    $field;
  } split ' ', $lengths;
}

sub reply { print {$replies} packed(@_) or exit 1 }

sub packed {
  my @fields = map { $_ // '' } @_;
  utf8::downgrade($_, 1) or utf8::encode($_) for @fields;
  return join '', join(' ', map { length } @fields), "\n", @fields;
}

sub create {
  my %options = map { untaint_var($_) } @_;
  $main = Mail::SpamAssassin->new({ %options, local_tests_only => 1, dont_copy_prefs => 1 });

  my ($read, $list) = map { $main->can($_) } qw(read_cf_file get_cf_files_in_dir);
  no warnings qw(redefine once);
  *Mail::SpamAssassin::read_cf_file = sub {
    my $path = $_[-1];    # version 3 passes nothing else, and reads a file as often as it is named
    my $edit = $edited{ identity($path) } // return $read->(@_);
    return '' if !IS_VERSION_3 && $main->{cf_files_read}{$path}++;
    return "file start $path\n$edit\nfile end $path\n";
  };
  # Version 3 runs only one of several identical rules, which `isolate` might switch off.
  *Mail::SpamAssassin::Conf::Parser::find_dup_rules = sub { } if IS_VERSION_3;
  *Mail::SpamAssassin::get_cf_files_in_dir = sub {
    my ($self, $directory) = @_;
    my @new = map { "$directory/" . basename($_) }
      grep { /\.cf\z/i && identity(dirname($_)) eq identity($directory) } @unwritten;
    return @new ? sort(@new, $list->(@_)) : $list->(@_);
  };
  return;
}

sub edit {
  my ($path, $text) = @_;
  $edited{ identity($path) } = $text;
  push @unwritten, $path if !-e $path;
  return;
}

# One file may be reached by several names.
sub identity {
  my ($path) = @_;
  my @file = -e $path ? (stat _)[ 0, 1 ] : ((stat dirname($path))[ 0, 1 ], basename($path));
  return join ':', @file;
}

# Reads the configuration, and replies with records of four fields that describe it.
sub load {
  my (@records, $directive, %kind);
  my $parser = $main->{conf}{parser};
  my $record = sub { push @records, [ 'line', @_, $parser->{currentfile} ] };

  # Plug-ins add their directives as they load, so each is wrapped when it is registered.
  my $observe = sub {
    for my $command (@_) {
      $command->{code} or $parser->setup_default_code_cb($command) or next;
      my $code = $command->{code};
      $command->{code} = sub {
        $directive = $command->{command} || $command->{setting};
        my ($value, $errors) = ($_[2], $main->{conf}{errors});
        my $result = $code->(@_);
        $record->($directive, $value) if !is_refusal($result) && $errors == $main->{conf}{errors};
        return $result;
      };
    }
  };
  $observe->(@{ $main->{conf}{registered_commands} });

  my %original = map { $_ => $parser->can($_) } qw(register_commands add_test fix_tflags);
  my ($read, $call) = map { $main->can($_) } qw(_read_cf_pre call_plugins);
  my (%tflags, %terms);
  no warnings qw(redefine once);
  local *Mail::SpamAssassin::Conf::Parser::register_commands = sub {
    $original{register_commands}->(@_);
    $observe->(@{ $_[1] });
  };
  local *Mail::SpamAssassin::Conf::Parser::add_test = sub {
    my $errors = $main->{conf}{errors};
    $original{add_test}->(@_);
    return if $errors != $main->{conf}{errors};
    $kind{ $_[1] } = $directive;
    # Version 3 keeps only the closure of a meta's terms, less the undefined ones.
    $terms{ $_[1] } = [ $_[2] =~ /\b[A-Za-z_]\w*/g ] if IS_VERSION_3 && $directive eq 'meta';
  };
  # Copied before metas inherit `net`, which they do in hash order.
  local *Mail::SpamAssassin::Conf::Parser::fix_tflags = sub {
    %tflags = %{ $main->{conf}{tflags} };
    $original{fix_tflags}->(@_);
  };
  local *Mail::SpamAssassin::_read_cf_pre = sub {
    push @records, map { [ 'source', $_, '', '' ] } split /\0/, $_[1] // '';
    return $read->(@_);
  };
  local *Mail::SpamAssassin::call_plugins = sub {
    my (undef, $hook, $line) = @_;
    watch_parsing_hook($hook) if $hook =~ /_parsing_(?:start|end)\z/;
    return $call->(@_) if $hook ne 'parse_config';
    $directive = $line->{key};
    my $understood = $call->(@_);
    $record->($line->{key}, $line->{value}) if $understood;
    return $understood;
  };
  $main->init(0);

  %tflags = %{ $main->{conf}{tflags} } if IS_VERSION_3;
  local $main->{conf}{meta_dependencies} = \%terms if IS_VERSION_3;
  my @names = sort keys %{ $main->{conf}{test_types} };
  push @records, map { describe_rule($_, $kind{$_}, $tflags{$_}) } @names;
  return map { @$_ } describe_tables(), @records, describe_settings(), describe_plugins(),
    describe_installation();
}

# Notes each third-party plug-in whose hook leaves the rules and settings as they were.
sub watch_parsing_hook {
  my ($hook) = @_;
  no strict 'refs';
  no warnings 'redefine';
  for my $package (map { ref } $main->get_loaded_plugins_list) {
    my $original = defined &{"${package}::$hook"} && \&{"${package}::$hook"} or next;
    next if $package =~ /^Mail::SpamAssassin::/ && $INC{ $package =~ s{::}{/}gr . '.pm' };
    *{"${package}::$hook"} = sub {
      my $conf   = $main->{conf};
      my %before = map { $_ => outline($conf->{$_}, 3) } keys %$conf;
      my $result = &$original;
      $harmless{"${package}::$hook"} = !grep { $before{$_} ne outline($conf->{$_}, 3) } keys %before;
      return $result;
    };
  }
}

sub outline {
  my ($value, $depth) = @_;
  return $value // '' if !$depth-- || ref($value) !~ /\A(?:HASH|ARRAY)\z/;
  return join "\0", map { outline($_, $depth) } ref $value eq 'HASH' ? %$value : @$value;
}

sub is_refusal {
  my ($result) = @_;
  no warnings 'once';
  return $result && grep { $result eq $_ } $Mail::SpamAssassin::Conf::INVALID_VALUE,
    $Mail::SpamAssassin::Conf::INVALID_HEADER_FIELD_NAME,
    $Mail::SpamAssassin::Conf::MISSING_REQUIRED_VALUE;
}

sub describe_rule {
  my ($name, $kind, $tflags) = @_;
  my $conf   = $main->{conf};
  my $scores = join ' ', map { $_->{$name} // 0 } @{ $conf->{scoreset} };
  my $needs  = join ' ', @{ $conf->{meta_dependencies}{$name} // [] };
  # The pattern as compiled, after ReplaceTags.
  my $pattern = $conf->{test_qrs}{$name} // '';
  return [ 'rule', $name, $kind, join "\n", $scores, $tflags // '', $needs, "$pattern" ];
}

sub describe_settings {
  my $conf = $main->{conf};
  my %names = map { $_->{setting} => 1 } @{ $conf->{registered_commands} };
  my $compiled = join ' ', sort keys %{ $conf->{skip_body_rules} // {} };    # by sa-compile
  return [ 'setting', 'compiled_body_rules', $compiled, '' ],
    [ 'setting', 'has_encode_detect', $INC{'Encode/Detect/Detector.pm'} ? 1 : 0, '' ],
    map { [ 'setting', $_, $conf->{$_}, '' ] }
    grep { defined $conf->{$_} && !ref $conf->{$_} } sort keys %names;
}

# The library's own tables and patterns, for engine/tables.py. A version may lack any of them.
sub describe_tables {
  my $address = (plugin('FreeMail') // {})->{email_regex};
  my %tables = (
    bayes_ignored_headers      => variable('Plugin::Bayes',      '$IGNORED_HDRS'),
    bayes_presence_headers     => variable('Plugin::Bayes',      '$MARK_PRESENCE_ONLY_HDRS'),
    bayes_header_abbreviations => variable('Plugin::Bayes',      '%HEADER_NAME_COMPRESSION'),
    freemail_exceptions        => variable('Plugin::FreeMail',   '$email_welcomelist'),
    freemail_bulk_senders      => variable('Plugin::FreeMail',   '$skip_replyto_envfrom'),
    locale_charsets            => variable('Locales',            '%charsets_for_locale'),
    time_zones                 => variable('Util',               '%TZ'),
    freemail_address           => $address,
    freemail_quotations => substitutions('Plugin/FreeMail', '_parse_body', email_regex => $address),
    language_noise      => substitutions('Plugin/TextCat',  'extract_metadata'),
    language_models     => plugin('TextCat') && contents($main->{languages_filename}),
    inactive_languages  => $main->{conf}{inactive_languages},
    languages_8bit      => pattern_with('Plugin/TextCat',   '|hy|'),
    big_provider_names  => pattern_with('Plugin/RelayEval', 'lycos'),
    gmail_login         => pattern_with('Message/Metadata/Received', 'sm[0-9]'),
    reply_marks         => pattern_with('Plugin/HeaderEval', 'Antwort'),
    templates_allowed   => pattern_with('Plugin/HeaderEval', 'X-VMS-To'),
    capital_charsets => scalar eval { Mail::SpamAssassin::Constants->CHARSETS_LIKELY_TO_FP_AS_CAPS },
    text_uri => scalar eval { Mail::SpamAssassin::PerMsgStatus::_tbirdurire({ main => $main }) },
  );
  return map { [ 'line', 'spamtune_table', "$_ " . as_text($tables{$_}), '' ] }
    grep { defined $tables{$_} } sort keys %tables;
}

sub as_text {
  my ($table) = @_;
  return "$table" if ref $table ne 'HASH';
  my $value = sub { ref $_[0] ? join ' ', sort keys %{ $_[0] } : $_[0] };
  return join "\n", map { "$_\t" . $value->($table->{$_}) } sort keys %$table;
}

# A module's scalar, or a reference to its hash. A `my` variable is found through a sub that uses it.
sub variable {
  my ($module, $name) = @_;
  my ($sigil, $bare, $package) = (substr($name, 0, 1), substr($name, 1), "Mail::SpamAssassin::$module");
  no strict 'refs';
  my @found = $sigil eq '%' ? \%{"${package}::$bare"} : \${"${package}::$bare"};
  for my $sub (grep { defined &$_ } map { "${package}::$_" } sort keys %{"${package}::"}) {
    my $code = B::svref_2object(\&$sub);
    next if $code->XSUB;
    my ($names, $values) = map { [ $_->ARRAY ] } $code->PADLIST->ARRAY;
    push @found, map { $values->[$_]->object_2svref }
      grep { $names->[$_]->can('PV') && ($names->[$_]->PV // '') eq $name } 0 .. $#$names;
  }
  my ($value) = grep { ref eq 'HASH' ? %$_ : defined } map { $sigil eq '%' ? $_ : $$_ } @found;
  return $value;
}

sub contents {
  open(my $file, '<:raw', $_[0] // return undef) or return undef;
  local $/;
  return scalar readline $file;
}

sub source_of { contents($INC{"Mail/SpamAssassin/$_[0].pm"}) // '' }

sub as_group {
  my ($pattern, $flags) = @_;
  return '(?^' . ($flags =~ tr/imsx//cdr) . ":$pattern)";
}

# The pattern in a module's code that holds the clue.
sub pattern_with {
  my ($module, $clue) = @_;
  my $code = source_of($module) =~ s/^\s*#.*//gmr;
  my $at   = index $code, $clue;
  return $at >= 0 && substr($code, rindex($code, '/', $at)) =~ m{\A/([^/]+)//?([a-z]*)}
    ? as_group($1, $2) : undef;
}

# Each pattern that a sub blanks or deletes, and its replacement, with NUL between.
# `$self->{NAME}` is taken from %fields.
sub substitutions {
  my ($module, $name, %fields) = @_;
  my ($code) = source_of($module) =~ /^(sub \Q$name\E\b.*?^\})/ms;
  my @found;
  for (split /\n/, $code // '') {
    my ($pattern, $blank, $flags) = m<^[^#]*?\bs(?|\{(.*)\}\{( ?)\}|/(.*)/( ?)/)([a-z]*);> or next;
    push @found, as_group($pattern =~ s~\$self->\{(\w+)\}~$fields{$1} // '(?!)'~ger, $flags), $blank;
  }
  return @found ? join "\0", @found : undef;
}

sub describe_plugins {
  no strict 'refs';
  return map {
    my $package = ref;
    my @subs    = grep { defined &{"${package}::$_"} && !$harmless{"${package}::$_"} }
      sort keys %{"${package}::"};
    [ 'plugin', $package, "@subs", '' ];
  } $main->get_loaded_plugins_list;
}

sub describe_installation {
  no warnings 'once';
  my @rule_dirs = $main->{rules_filename} ? () : @Mail::SpamAssassin::default_rules_path;
  return [ 'version', Mail::SpamAssassin::Version(), '', '' ],
    (map { [ 'source', $main->sed_path($_), '', '' ] } @rule_dirs),
    map { [ 'code', $INC{$_}, Digest::SHA->new(1)->addfile($INC{$_})->hexdigest, '' ] }
    grep { $INC{$_} && m{^(?:Mail/SpamAssassin(?:/Plugin/.*)?|/.*)\.pm\z} } sort keys %INC;
}

# What `spamassassin --lint` does; its complaints go to standard error.
sub lint {
  $main->{lint_rules} = $main->{conf}{lint_rules} = 1;
  $main->init(0);
  leave_production_alone();
  return $main->lint_rules;
}

sub leave_production_alone {
  $main->{conf}{$_} = 0 for qw(use_txrep use_auto_welcomelist use_auto_whitelist bayes_auto_learn);
  $main->{conf}{dns_available} = 'no';
}

sub run_to_the_end {
  my $conf = $main->{conf};
  leave_production_alone();
  $conf->{time_limit} = 0;
  delete @$conf{qw(shortcircuit shortcircuit_min_ham_score shortcircuit_max_spam_score)};
}

# Switches on the named rules and no others, whatever their scores.
sub isolate {
  my %wanted = map { $_ => 1 } @_;
  my $conf   = $main->{conf};
  run_to_the_end();
  %{ $conf->{scores} } = map { $_ => $wanted{$_} // 0 } keys %{ $conf->{test_types} };

  # Rules that are off would still be compiled and stepped over. Metas stay, because one that
  # is off still decides whether the metas above it can run.
  my @kinds = map { ("${_}_tests", "${_}_evals") } qw(head body rawbody uri full);
  for my $table (map { values %{ $conf->{$_} } } @kinds) {
    delete @$table{ grep { !$wanted{$_} } keys %$table };
  }
  for my $kind (@kinds) {    # noted now, because the first scan frees the tables
    while (my ($priority, $table) = each %{ $conf->{$kind} }) {
      $places{$_} = [ $kind, $priority, $table->{$_} ] for keys %$table;
    }
  }
  return;
}

# Rules are compiled on first use, which should not count against a message's time.
sub compile {
  my $conf = $main->{conf};
  return scan_without($_[0], keys %{ $conf->{capture_template_rules} // {} });
}

# A rule's %{TAG} is filled in once a process, from the first message that has the tag.
sub fix_tags {
  my $conf = $main->{conf};
  my %kept = map { %{ $conf->{$_} // {} } } qw(capture_rules capture_template_rules);
  return scan_without($_[0], grep { !$kept{$_} } keys %{ $conf->{scores} });
}

sub scan_without {
  my ($text, @names) = @_;
  local @{ $main->{conf}{scores} }{@names};
  return scan($text);
}

# Replies with the names that hit, once for each hit, and then with what `tokenize` gives.
sub scan {
  my ($text, $with_tokens) = @_;
  my $message = $main->parse($text);
  my $status  = $main->check($message);
  my $hits    = join ',', $status->get_names_of_tests_hit, $status->get_names_of_subtests_hit;
  $_->finish for $status, $message;
  # A scan adds to the message and blanks addresses in it; sa-learn sees it untouched.
  my (undef, @tokens) = $with_tokens ? tokenize($text) : ();
  return $hits, @tokens;
}

# Runs only the named rules, at little more than their own cost. Replies with the names that hit,
# once for each hit, and with each one's value for metas. The manner 'reading' adds the reply of
# `reading`. 'fields' and 'relays' say that the rules look at nothing more than that.
sub examine {
  my ($text, $names, $manner) = @_;
  my $conf = $main->{conf};
  state %selections;
  %selections = () if keys %selections > 1000;
  local $selection = { %{ $selections{$names} //= select_rules(split ' ', $names) } };
  local @$conf{ keys %{ $selection->{conf} } } = values %{ $selection->{conf} };
  @$selection{qw(manner values)} = ($manner, \my %values);

  my $message  = $main->parse($text);
  my $is_brief = $manner =~ /fields|relays/ && $selection->{calls} && $selection->{is_on_header};
  my $status   = $is_brief ? check_header($message) : $main->check($message);
  my @hits     = map { split /,/ } $status->get_names_of_tests_hit, $status->get_names_of_subtests_hit;
  push @hits, grep { !$status->{tests_already_hit}{$_} } keys %values;
  my @values = map { $status->{tests_already_hit}{$_} || $values{$_} || 1 } @hits;
  my @reply  = ("@hits", join ' ', map { no warnings 'numeric'; $_ > 0 ? 0 + $_ : 1 } @values);
  push @reply, reading($status) if $manner eq 'reading';
  $_->finish for $status, $message;
  return @reply;
}

# Calls the selection's functions without a scan, which would cost several times as much.
sub check_header {
  my $status = Mail::SpamAssassin::PerMsgStatus->new($main, $_[0]);
  $status->extract_message_metadata if $selection->{manner} eq 'relays';
  call_functions('head_evals', undef, $status, $_) for keys %{ $selection->{calls}{head_evals} };
  return $status;
}

sub select_rules {
  my $conf   = $main->{conf};
  my %scores = map { $_ => 1 } grep { $conf->{scores}{$_} } @_;
  state $is_prepared = spare_unwanted_work();
  my (%needs, %priorities, %calls);
  for my $name (sort keys %scores) {
    my ($table, $priority, $test) = @{ $places{$name} // next };
    $needs{$table} = $priorities{$priority} = 1;
    next if $table !~ /evals/ || ($conf->{tflags}{$name} // '') =~ /\b(?:net|learn)\b/;
    my $plugin = $conf->{eval_plugins}{ $test->[0] } or next;
    push @{ $calls{$table}{$priority} }, [ $name, $plugin, @$test ];
  }
  # Metas, and rules that a plug-in runs, have no place in those tables.
  my $has_others = grep { !$places{$_} } keys %scores;
  my $has_metas  = grep { $conf->{meta_tests}{$_} } keys %scores;
  my %changes    = (scores => \%scores, $has_others ? () : (priorities => \%priorities));
  $changes{$_} = {} for $has_metas ? () : qw(meta_tests meta_deprules meta_nodeps);
  return { needs => \%needs, conf => \%changes, calls => !$has_metas && \%calls,
    is_on_header => !$has_others && !grep { $_ ne 'head_evals' } keys %needs };
}

# Calls eval functions without the bookkeeping that only metas and reports need.
sub call_functions {
  my ($table, undef, $status, $priority, @text) = @_;
  for (@{ $selection->{calls}{$table}{$priority} }) {
    my ($name, $plugin, $function, $arguments) = @$_;
    $status->{current_rule_name} = $name;
    my $value = eval { $plugin->$function($status, @text, @$arguments) } or next;
    $selection->{values}{$name} = $value;
    $status->got_hit($name, '', value => $value) if $status->{tests_already_hit}{$name};
  }
}

# Lets a scan pass over the kinds of rules that `examine` does not want, and not prepare their
# texts. A rule that asks for a text still gets it.
sub spare_unwanted_work {
  no strict 'refs';
  no warnings 'redefine';
  for my $kind (qw(head body rawbody uri full)) {
    for (["${kind}_tests", "do_${kind}_tests"], ["${kind}_evals", "do_${kind}_eval_tests"]) {
      my ($table, $method) = @$_;
      my $run = Mail::SpamAssassin::Plugin::Check->can($method) or next;
      my $is_eval = $table =~ /evals/;
      *{"Mail::SpamAssassin::Plugin::Check::$method"} = sub {
        return if $selection && !$selection->{needs}{$table};
        return call_functions($table, @_) if $selection && $is_eval && $selection->{calls};
        goto &$run;
      };
    }
  }
  my %texts = (
    body    => 'get_decoded_stripped_body_text_array',
    rawbody => 'get_decoded_body_text_array',
    uri     => 'get_uri_list',
  );
  while (my ($kind, $method) = each %texts) {
    my $get = Mail::SpamAssassin::PerMsgStatus->can($method);
    *{"Mail::SpamAssassin::PerMsgStatus::$method"} = sub {
      my ($status) = @_;
      goto &$get if !$selection || (caller 1)[3] !~ /::(check_main|extract_message_metadata)\z/;
      my $is_needed = grep { $selection->{needs}{"${kind}_$_"} } qw(tests evals);
      if ($is_needed || $kind eq 'body' && $selection->{manner} eq 'reading') {
        $selection->{lines} //= join '', @{ $get->($status) } if $kind eq 'body';
        goto &$get;
      }
      return $kind eq 'uri' ? () : [] if $1 eq 'check_main';
      for my $field (qw(html html_all)) {    # which rendering would have set
        tie $status->{$field}, 'Lazy', sub { $get->($status); $status->{msg}{metadata}{$field} };
      }
      return [];
    };
  }
  return 1;
}

package Lazy {
  sub TIESCALAR { bless $_[1], $_[0] }
  sub FETCH     { $_[0]->() }
  sub STORE     { }
}

# Takes the headers that rules ask for, each after its field's name, or '' for a pseudo-header,
# or ':' for a header of each MIME part.
sub watch {
  push @{ $watched{ shift() } }, shift while @_;
  @in_parts = map { [ /:raw\z/ ? 'raw_header' : 'get_header', s/:raw\z//r ] }
    @{ delete $watched{':'} // [] };
  return;
}

# What patterns are matched against. Nothing if a rule edited it, or a text is not bytes.
sub reading {
  my ($status) = @_;
  my $message = $status->{msg};
  my @fields  = (keys %{ $message->{headers} }, keys %{ $message->{metadata}{strings} }, '');
  my @headers;
  for my $spec (map { @{ $watched{ lc $_ } // [] } } @fields) {
    my @values = $status->get($spec) or next;
    push @headers, $spec, join $values[0] =~ /\n\z/ ? '' : "\n", @values;
  }
  my @values;    # part by part; a defined one follows a '+'
  for my $part ($message->find_parts(qr/./)) {
    for (@in_parts) {
      my ($method, $name) = @$_;
      my $value = $part->$method($name);
      push @values, defined $value ? "+$value" : '';
    }
  }
  my @texts = map { $status->$_ } qw(get_decoded_stripped_body_text_array get_decoded_body_text_array);
  my $is_wide = sub { utf8::is_utf8($_[0]) && $_[0] =~ /[^\0-\xff]/ };
  return if $selection->{lines} ne join '', @{ $texts[0] };
  return if grep { utf8::is_utf8($_) && /[^\0-\x7f]/ } @headers, @values, map { @$_ } @texts;
  my @uris = ([], []);
  push @{ $uris[ $is_wide->($_) ? 1 : 0 ] }, $_ for $status->get_uri_list;
  return $message->get_pristine, map { packed(@$_) } \@headers, \@values, @texts, @uris;
}

# How often a rule's pattern matches the texts, up to a limit unless that is 0.
sub count {
  my ($name, $limit, @texts) = @_;
  my ($pattern, $count) = ($main->{conf}{test_qrs}{$name}, 0);
  for my $text (@texts) {
    while ($text =~ /$pattern/g) { return $count if ++$count == $limit }
  }
  return $count;
}

# Takes a set's scores, and so its choice of rules. Network and Bayes tests still do not run.
sub adopt {
  my ($score_set) = @_;
  my $conf = $main->{conf};
  run_to_the_end();
  %{ $conf->{scores} } = %{ { %{ $conf->{scoreset}[$score_set] } } };
  return;
}

sub cpu_seconds { clock_gettime(CLOCK_THREAD_CPUTIME_ID) }

# Replies with the CPU seconds that `scan` takes, parsing included, and then with its hits.
sub measure {
  my $start = cpu_seconds();
  my ($hits) = scan($_[0]);
  return cpu_seconds() - $start, $hits;
}

# Charges each rule the time since the one before it. The hooks are compiled into the rules, so
# this comes before the first scan. Metas have no hook.
sub profile {
  my $mark;
  my ($has, $call) = map { $main->can($_) } qw(have_plugin call_plugins);
  no warnings 'redefine';
  *Mail::SpamAssassin::have_plugin = sub { $_[1] =~ /\A(?:start_rules|ran_rule)\z/ || &$has };
  *Mail::SpamAssassin::call_plugins = sub {
    my $hook = $_[1];
    goto &$call if $hook ne 'ran_rule' && $hook ne 'start_rules';
    $spent{ $_[2]{rulename} } += cpu_seconds() - $mark if $hook eq 'ran_rule';
    $mark = cpu_seconds();
  };
  my $metas = $main->{conf}{meta_tests};
  for my $name (IS_VERSION_3 ? () : keys %$metas) {    # it compiles all metas into one sub
    my $test = $metas->{$name};
    $metas->{$name} = sub {
      my $start  = cpu_seconds();
      my $result = &$test;
      $spent{$name} += cpu_seconds() - $start;
      return $result;
    };
  }
  return;
}

# Replies with each rule's name and seconds since the last time of asking.
sub spent {
  return map { $_ => delete $spent{$_} } keys %spent;
}

sub tokenize {
  $tokenizer //= plugin('Bayes') // die "the Bayes plug-in is not loaded\n";
  # The tokenizer asks its store which words are reserved. This one is never opened.
  $tokenizer->{store} //= Mail::SpamAssassin::BayesStore::DBM->new($tokenizer);
  my $message = $main->parse($_[0]);
  my $tokens  = $tokenizer->tokenize($message, $tokenizer->get_body_from_msg($message));
  my @ids = IS_VERSION_3 ? ($tokenizer->get_msgid($message))[ 0, 1 ]
    : ($message->generate_msgid, scalar $message->get_msgid);
  my @found = (join('', sort keys %$tokens), @ids, is_ignored($message));
  $message->finish;
  return '', @found;
}

# Tokenizes the body whatever the site's `bayes_token_sources`, so that the result is known.
sub probe {
  local $main->{conf}{bayes_token_sources} = { visible => 1 };
  return tokenize(@_);
}

sub is_ignored {
  my ($message) = @_;
  my @sides = grep { %{ $main->{conf}{"bayes_ignore_$_"} } } qw(from to) or return '';
  my $status  = Mail::SpamAssassin::PerMsgStatus->new($main, $message);
  my $ignored = grep {
    $main->call_plugins('check_wb_list',
      { permsgstatus => $status, type => $_, list => "bayes_ignore_$_" })
  } @sides;
  $status->finish;
  return $ignored ? 1 : '';
}

sub plugin {
  my ($name) = @_;
  my ($plugin) = grep { ref eq "Mail::SpamAssassin::Plugin::$name" } $main->get_loaded_plugins_list;
  return $plugin;
}

# The remaining requests use a Bayes database, as sa-learn does.
sub open_bayes {
  $main->init(1);
  $main->{bayes_scanner} && plugin('Bayes') or die "Bayes is switched off\n";
  leave_production_alone();
  $main->init_learner({ caller_will_untie => 1, wait_for_lock => 1, learn_to_journal => 0 });
  return;
}

sub learn {
  my ($text, $is_spam) = @_;
  my $message = $main->parse($text);
  my $learner = $main->learn($message, undef, $is_spam, 0);
  my $learned = $learner->did_learn // die "the database cannot be opened for writing\n";
  $_->finish for $learner, $message;
  return $learned;
}

sub sync {
  $main->rebuild_learner_caches;
  $main->finish_learner;
  return;
}

# Replies with what `sa-learn --backup` prints, or with nothing if there is no database to read.
sub backup {
  my $store = plugin('Bayes')->{store};
  $store->tie_db_readonly or return never_taught($store);
  # A DBM backup would otherwise lock the database for writing.
  no warnings qw(redefine once);
  local *Mail::SpamAssassin::BayesStore::DBM::tie_db_writable = sub { 1 };
  open(my $capture, '>', \my $text) or die "cannot capture the backup: $!";
  my $previous = select $capture;
  my $complete = $store->backup_database;
  select $previous;
  return $complete ? $text : ();
}

# An SQL store that answers but lacks the user is empty, which an unreachable one need not be.
sub never_taught {
  my ($store) = @_;
  my $answered = $store->isa('Mail::SpamAssassin::BayesStore::SQL') && $store->{db_version};
  return $answered && $answered == $store->DB_VERSION ? '' : ();
}

# The lines of a backup that concern some tokens, given end to end, and some message ids.
sub look_up {
  my ($hashes, @ids) = @_;
  my $store = plugin('Bayes')->{store};
  $store->tie_db_readonly or return never_taught($store);
  my $text = sprintf "v\t%d\tnum_spam\nv\t%d\tnum_nonspam\n", $store->nspam_nham_get;
  for my $token (@{ $store->tok_get_all(unpack '(a5)*', $hashes) }) {
    my ($hash, $spam, $ham) = @$token;
    $text .= sprintf "t\t%d\t%d\t0\t%s\n", $spam // 0, $ham // 0, unpack 'H*', $hash;
  }
  $text .= sprintf "s\t%s\t%s\n", $store->seen_get($_) // '', $_ for @ids;
  return $text;
}
