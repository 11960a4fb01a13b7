"""A DNS server on loopback that answers from a table."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.resolver
import dns.rrset

HOST = "127.0.0.1"
SILENCE = "silence"  # in place of a name's records: never answer


@dataclass
class DnsServer:
    """`zone` maps a name to {type: [values in zone file form]}, to SILENCE, or to a response
    code such as "SERVFAIL". Other names do not exist. It may be changed while the server runs.
    """

    port: int
    zone: dict
    queries: list[tuple[str, str]] = field(default_factory=list)  # (name, type)

    @property
    def spamassassin_config(self) -> str:
        """Lines that send all of SpamAssassin's look-ups here."""
        return f"dns_available yes\nclear_dns_servers\ndns_server {HOST}:{self.port}\n"

    def resolver(self, timeout: float = 2) -> dns.resolver.Resolver:
        resolver = dns.resolver.Resolver(configure=False)
        resolver.nameservers, resolver.port, resolver.lifetime = [HOST], self.port, timeout
        return resolver

    def answer(self, packet: bytes) -> bytes | None:
        query = dns.message.from_wire(packet)
        question = query.question[0]
        name = question.name.to_text(omit_final_dot=True).lower()
        kind = dns.rdatatype.to_text(question.rdtype)
        self.queries.append((name, kind))
        records = self.zone.get(name, "NXDOMAIN")
        if records == SILENCE:
            return None
        response = dns.message.make_response(query, recursion_available=True)
        response.flags |= dns.flags.AA
        if isinstance(records, str):
            response.set_rcode(dns.rcode.from_text(records))
        elif kind in records:
            response.answer.append(
                dns.rrset.from_text(question.name, 60, "IN", kind, *records[kind])
            )
        return response.to_wire(max_size=65535)


def txt(text: str) -> str:
    """A TXT value of any length in zone file form."""
    return " ".join(f'"{text[start : start + 255]}"' for start in range(0, len(text), 255))


def listed(address: str, blocklist: str) -> str:
    """The name under which a blocklist holds an IPv4 address."""
    return ".".join([*reversed(address.split(".")), blocklist])


@contextmanager
def dns_server(zone: dict | None = None) -> Iterator[DnsServer]:
    """Serve `zone` over UDP on a free port."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind((HOST, 0))
        server = DnsServer(listener.getsockname()[1], {} if zone is None else zone)
        thread = threading.Thread(target=_serve, args=(listener, server), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            listener.sendto(b"", (HOST, server.port))
            thread.join()


def _serve(listener: socket.socket, server: DnsServer) -> None:
    while True:
        packet, client = listener.recvfrom(65535)
        if not packet:
            return
        if response := server.answer(packet):
            listener.sendto(response, client)
