"""Values that a client carries for us and can neither read nor change.

A token is URL-safe Base64 of: format (1 byte), key id (4), salt (16), AES-256-GCM ciphertext. Each
token has its own key, derived from the secret and the salt, so no nonce limit applies to a secret.
"""

import base64
import hmac
import logging
import os
import time
from collections.abc import Sequence
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

T = TypeVar("T")

_FORMAT = b"\x01"
_HEAD = 21
_NONCE = bytes(12)

log = logging.getLogger("nonstick")


class Sealer:
    """The first secret seals; all of them open."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = {hmac.digest(secret.encode(), b"id", "sha256")[:4]: secret.encode() for secret in secrets}

    @property
    def key_ids(self) -> list[str]:
        """Names for the secrets, in their order, that tell nothing about them."""
        return [key_id.hex() for key_id in self._secrets]

    def seal(self, value: object, binding: str, ttl: float) -> str:
        head = _FORMAT + next(iter(self._secrets)) + os.urandom(16)
        plain = msgspec.json.encode((time.time() + ttl, value))
        return _text(head + self._cipher(head).encrypt(_NONCE, plain, binding.encode()))

    def open(self, token: str, binding: str, kind: type[T], *, even_expired: bool = False) -> T | None:
        """The value. None if the token was altered, has expired, or was sealed for another binding."""
        try:
            raw = base64.urlsafe_b64decode(token + "==")
            if _text(raw) != token or len(raw) <= _HEAD or raw[:1] != _FORMAT:
                return None
            if raw[1:5] not in self._secrets:
                log.warning(
                    "State was sealed under an unknown key. Give every replica the same NONSTICK_KEYS or store."
                )
                return None
            plain = self._cipher(raw[:_HEAD]).decrypt(_NONCE, raw[_HEAD:], binding.encode())
            expires, value = msgspec.json.decode(plain)
            return msgspec.convert(value, kind) if even_expired or time.time() < expires else None
        except (ValueError, InvalidTag, msgspec.ValidationError):
            return None

    def _cipher(self, head: bytes) -> AESGCM:
        return AESGCM(hmac.digest(self._secrets[head[1:5]], head, "sha256"))


def _text(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
