"""Text in a declared character set, recoded to UTF-8 the way `normalize_charset` does."""


def to_utf8(data: bytes, charset: bytes | None) -> bytes:
    for codec in ("utf-8", (charset or b"ascii").decode("latin-1")):
        try:
            return data.decode(codec).encode()
        except (ValueError, LookupError):
            pass
    return data.decode("cp1252", "replace").encode()
