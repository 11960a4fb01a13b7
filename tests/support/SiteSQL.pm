# SpamAssassin's own SQL store on SQLite, which lacks the one function that it pads tokens with.
package SiteSQL;
use parent 'Mail::SpamAssassin::Plugin';

package SQLiteStore;
use parent 'Mail::SpamAssassin::BayesStore::SQL';
sub _token_select_string { 'token' }
sub _connect_db { $_[0]->SUPER::_connect_db && $_[0]{_dbh}->do('PRAGMA synchronous = OFF') }
$INC{'SQLiteStore.pm'} = __FILE__;

1;
