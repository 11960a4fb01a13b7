"""A message as SpamAssassin itself has read it, for where the engine might read it otherwise."""

from collections.abc import Sequence

from spamtune.engine.headers import Headers
from spamtune.engine.message import Message
from spamtune.engine.settings import Settings
from spamtune.spamassassin.helper import unpack


class Reading(Message):
    """Has only the texts that patterns are matched against: the reply of helper.pl's `reading`."""

    def __init__(
        self, reply: Sequence[bytes], settings: Settings, mime_specs: Sequence[str]
    ) -> None:
        self.full, *lists = reply
        headers, in_parts, lines, chunks, uris, wide_uris = map(unpack, lists)
        values = dict(zip(map(bytes.decode, headers[::2]), headers[1::2], strict=True))
        given = [value[1:] if value else None for value in in_parts]
        self.in_parts = {spec: given[at :: len(mime_specs)] for at, spec in enumerate(mime_specs)}
        self.settings = settings
        self.fields = [(spec.partition(b":")[0], b"") for spec in headers[::2]]
        self._derived = {Headers: _GivenHeaders(values)}
        vars(self).update(
            body_lines=lines,
            rawbody_chunks=chunks,
            uris=uris,
            wide_uris=[uri.decode(errors="surrogatepass") for uri in wide_uris],
        )


class _GivenHeaders:
    def __init__(self, values: dict[str, bytes]) -> None:
        self.get = values.get
