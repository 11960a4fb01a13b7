"""Signs in a Received line that the client logged in."""

import re

from spamtune.engine.headers.trace import Trace

_PROTOCOL = re.compile(
    rb" (?i:with ((?:ESMTP|LMTP|UTF8SMTP|UTF8LMTP)S?A|ASMTP|HTTP[SU]?))(?![^ ;])"
)
_WEBMAIL = re.compile(rb" \((?i:via (HTTP.?))\)(?![^ ;])")
_GMAIL_SUBMISSION = re.compile(
    rb"with ESMTPS id [a-z\d]{1,4}sm\d{2,9}[a-z]{3}\.\d{1,3}\.\d{4}(?:\.[0-6]\d){5}"
)
_GMAIL_CIPHER = re.compile(rb"\(version=([^ (]+) cipher=([^()]+)\)")
_COURIER = re.compile(rb"(?:\]\)|\)\]) \(AUTH: ((?:DIGEST|CRAM)-MD5|LOGIN|PLAIN) [^ ]+(?:, |\)\Z)")
_END_OF_CLIENT = re.compile(rb"(?:\]\)|\)\]|\] \([^()]*\)\)) ")
_GMX = re.compile(rb"\((?:HELO|EHLO) [^ ]*\) \[[^ ]+\]")
_CRITICAL_PATH = re.compile(rb"(?<![^ ])\(\d\d?\.\d\.\d{3}(?:\.\d{1,3})?\) \(authenticated as .")
_SENDER = re.compile(rb"\) \(Authenticated sender: [^ ]+\)\Z")
_SOFTWARE = re.compile(rb"\(([^)]+)\) with (E?SMTP)?")
_COMMUNIGATE = re.compile(rb"CommuniGate Pro (?:HTTP|SMTP|XIMSS|IMAP)")


def authentication(trace: Trace) -> bytes:
    """The `auth=` of the relay: the protocol (RFC 3848), or else the software that said so."""
    line = trace.line
    if trace.by and (found := _PROTOCOL.search(line)):
        return found[1]
    at_gmail = trace.by == b"mx.google.com" and _GMAIL_SUBMISSION.match(trace.rest)
    if at_gmail and (found := _GMAIL_CIPHER.search(line)):
        return b"GMail - transport=%s cipher=%s" % found.groups()
    if trace.keyword == b"from" and (method := _in_notes(trace)):
        return method
    software = _SOFTWARE.match(trace.rest)
    at_gmx = trace.by in (b"mail.gmx.net", b"mail.gmx.com") and _GMX.fullmatch(trace.notes)
    if at_gmx and software and software[2]:
        return b"GMX (%s / %s)" % (software[2], trace.by)
    if b"(authenticated as " in line and trace.origin.endswith(b")"):
        found = _CRITICAL_PATH.search(trace.rest)
        if found and b") id " in trace.rest[found.end() :]:
            return b"CriticalPath"
    if software and b"Authenticated sender" in line and _SENDER.search(trace.origin):
        return b"Postfix" if software[1] == b"Postfix" else b"Postfix (%s)" % software[1]
    if b" (account " in line and _COMMUNIGATE.search(line):
        return b"Communigate"
    if b" with Microsoft Exchange Server HTTP-DAV" in line:
        return b"HTTP-DAV"
    return found[1] if trace.by and (found := _WEBMAIL.search(line)) else b""


def _in_notes(trace: Trace) -> bytes:
    """Courier and Sendmail add a note after the client's address."""
    origin = trace.origin
    if b"(AUTH: " in origin and origin.endswith(b")") and (found := _COURIER.search(origin)):
        return found[1]
    if b"authenticated" in origin and trace.by and (found := _END_OF_CLIENT.search(origin)):
        note = origin[found.end() :].partition(b"(")[2]
        if b")" in note.partition(b"authenticated")[2]:
            return b"Sendmail"
    return b""
