# Prints SpamAssassin's view of each message named on standard input, as a value in
# Python's marshal format. Strings of characters arrive as str, all other scalars as bytes.
# usage: view_dump.pl SITE_DIR [RULES_DIR]
use strict;
use Mail::SpamAssassin;

my ($site, $rules) = @ARGV;
my $scanner = Mail::SpamAssassin->new({
  site_rules_filename => $site, $rules ? (rules_filename => $rules) : (),
  local_tests_only => 1, dont_copy_prefs => 1, userprefs_filename => '/dev/null',
  userstate_dir => $site, home_dir_for_helpers => $site,
});
$scanner->init(0);
my ($bayes) = grep { ref =~ /::Bayes$/ } @{ $scanner->{plugins}{plugins} };
binmode STDOUT;
$| = 1;

sub marshal {
  my ($value) = @_;
  return 'N' unless defined $value;
  return '[' . pack('V', scalar @$value) . join('', map { marshal($_) } @$value)
    if ref $value eq 'ARRAY';
  return '{' . join('', map { marshal($_) } %$value) . '0' if ref $value eq 'HASH';
  my $kind = utf8::is_utf8($value) ? 'u' : 's';
  utf8::encode($value) if $kind eq 'u';
  return $kind . pack('V/a*', $value);
}

sub part {
  my ($part) = @_;
  my %view = (
    type => $part->{type}, charset => $part->{charset}, name => $part->{name},
    leaf => $part->is_leaf ? 1 : 0,
    names => $part->{header_order}, raw => $part->{raw_headers}, decoded => $part->{headers},
  );
  return \%view unless $part->is_leaf;
  $view{content} = $part->decode;
  $view{body} = join '', @{ $part->raw || [] };
  @view{qw(rendered_type rendered)} = $part->rendered;
  $view{visible} = ($part->visible_rendered)[1];
  $view{invisible} = ($part->invisible_rendered)[1];
  $view{html} = $part->{html_results};
  return \%view;
}

while (my $path = <STDIN>) {
  chomp $path;
  open my $file, '<:raw', $path or die "$path: $!";
  my $message = $scanner->parse(do { local $/; scalar <$file> });
  $message->delete_header('X-Spam-.*');  # as a scan does
  my $tokens = $bayes->tokenize($message, $bayes->get_body_from_msg($message));
  my $status = Mail::SpamAssassin::PerMsgStatus->new($scanner, $message);
  $status->extract_message_metadata;
  my %view = (
    path => $path, parts => [map { part($_) } $message->find_parts(qr/./)],
    head => $message->get_pristine_header, full => $message->get_pristine,
    body => $status->get_decoded_stripped_body_text_array,
    rawbody => $status->get_decoded_body_text_array,
    uris => [$status->get_uri_list], details => $status->get_uri_detail_list,
    generated_id => $message->generate_msgid, message_id => scalar $message->get_msgid,
  );
  $view{$_} = $message->{$_} for qw(missing_head_body_separator truncated_header
    mime_boundary_state mime_epilogue_exists missing_mime_head_body_separator missing_mime_headers);
  $view{tokens} = { map { unpack('H*', $_) => $tokens->{$_} } keys %$tokens };
  print marshal(\%view);
  $status->finish;
  $message->finish;
}
