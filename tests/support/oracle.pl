# Answers requests from differential.py, one JSON line each way. The library is loaded once, and
# each request runs in a child, so that no configuration leaks into the next.
use strict;
use JSON::PP;
use Mail::SpamAssassin;

eval "require Mail::SpamAssassin::Plugin::$_" for @ARGV;
my $json = JSON::PP->new->ascii->allow_nonref;
$| = 1;

sub octets { my ($text) = @_; utf8::downgrade($text); return $text }

sub answer {
    my ($request) = @_;
    my $spamassassin = Mail::SpamAssassin->new({
        rules_filename      => octets($request->{rules_dir}),
        site_rules_filename => octets($request->{site_dir}),
        userstate_dir       => octets($request->{site_dir}),
        userprefs_filename  => '/dev/null',
        post_config_text    => "use_bayes 0\n",
        local_tests_only    => 1,
        dont_copy_prefs     => 1,
    });
    my $ask = eval "sub { my (\$status, \$mail) = \@_; $request->{perl} }" or die $@;
    my @answers;
    for my $text (@{ $request->{messages} }) {
        my $mail = $spamassassin->parse(octets($text));
        push @answers, scalar $ask->($spamassassin->check($mail), $mail);
    }
    return \@answers;
}

while (my $line = <STDIN>) {
    if (my $child = fork) {
        waitpid $child, 0;
        print "null\n" if $?;
        next;
    }
    print $json->encode(answer($json->decode($line))), "\n";
    exit;
}
