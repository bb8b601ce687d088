"""Reading `WWW-Authenticate` (RFC 9110, section 11.6.1)."""

import re

# A quoted string may lack its closing quote, so that no input makes the scan start over.
_ITEM = re.compile(r'([^\s,="]++)(?:\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"?|([^\s,]*+)))?')


def bearer_challenge(header: str) -> dict[str, str]:
    """The parameters of the Bearer challenge, which may stand among those of other schemes."""
    fields: dict[str, str] = {}
    scheme = ""
    for item in _ITEM.finditer(header):
        name, in_quotes, bare = item.groups()
        if in_quotes is None and bare is None:
            scheme = name.lower()
        elif scheme == "bearer":
            fields.setdefault(name.lower(), bare if in_quotes is None else re.sub(r"\\(.)", r"\1", in_quotes))
    return fields
