"""Logins kept between runs: one file a server, readable by its owner alone."""

import asyncio
import hashlib
import os
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import msgspec

from .credentials import AuthError
from .grant import Grant

# A lock this old was left by a process that died: a token request ends well before.
_ABANDONED = 30


class SavedLogins:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, url: str) -> Grant | None:
        """A file that is damaged counts as no login."""
        with self._as_auth_error(), suppress(FileNotFoundError, ValueError):
            return msgspec.json.decode(self._path(url).read_bytes(), type=Grant)
        return None

    def write(self, url: str, grant: Grant) -> None:
        with self._as_auth_error():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=self._folder)  # Its mode is 0600 from the start.
            with open(descriptor, "wb") as file:
                file.write(msgspec.json.encode(grant))
            os.replace(draft, self._path(url))

    def remove(self, url: str) -> bool:
        with self._as_auth_error(), suppress(FileNotFoundError):
            self._path(url).unlink()
            return True
        return False

    @asynccontextmanager
    async def locked(self, url: str) -> AsyncIterator[None]:
        """Keep other processes from refreshing. An issuer that sees one refresh token twice takes it for stolen."""
        lock = self._path(url).with_suffix(".lock")
        while not self._take(lock):
            await asyncio.sleep(0.05)
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)

    def _take(self, lock: Path) -> bool:
        with self._as_auth_error():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                lock.touch(0o600, exist_ok=False)
                return True
            with suppress(FileNotFoundError):
                if abs(time.time() - lock.stat().st_mtime) > _ABANDONED:
                    lock.unlink()
        return False

    def _path(self, url: str) -> Path:
        return self._folder / f"{hashlib.sha256(url.rstrip('/').encode()).hexdigest()}.json"

    @contextmanager
    def _as_auth_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AuthError(f"Logins cannot be kept in {self._folder}: {error.strerror}") from None
