# A plug-in whose rules note that they ran, and misbehave when a message's subject asks them to.
package Probe;

use strict;
use warnings;

use File::Basename qw(dirname);
use Mail::SpamAssassin::Plugin;

our @ISA = qw(Mail::SpamAssassin::Plugin);

my $root = dirname(dirname(__FILE__));

sub new {
  my $self = shift->SUPER::new(@_);
  $self->register_eval_rule('probe');
  return $self;
}

sub probe {
  my ($self, $status) = @_;
  my ($subject) = $status->get('Subject') =~ /^(\w.*)/;
  return 0 if !defined $subject || $subject eq 'probe';

  open(my $runs, '>>', "$root/runs") or die $!;
  print {$runs} join("\t", $$, $status->get_current_eval_rule_name, $subject), "\n";
  close $runs;

  print "noise on standard output\n";
  kill KILL => $$ if $subject eq 'die' || ($subject eq 'die once' && mkdir "$root/died");
  1 while $subject eq 'spin';
  select(undef, undef, undef, 0.02) while $subject eq 'wait' && !-e "$root/go";
  return 1;
}

1;
