"""What a link needs of an HTTP response, whether it comes from a socket or from an app in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from multidict import CIMultiDict
from yarl import URL


class HttpResponse(ABC):
    """A response whose body may still be arriving. Its owner must release it."""

    status = 0

    def __init__(self, url: URL) -> None:
        self.url = url
        self.headers: CIMultiDict[str] = CIMultiDict()

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "application/octet-stream").partition(";")[0].strip().lower()

    @abstractmethod
    async def read_some(self) -> bytes:
        """More of the body, or nothing at its end. Raises OSError if it was cut short."""

    @abstractmethod
    def is_eof(self) -> bool:
        """Whether no more of the body is awaited, so that to release it costs no connection."""

    @abstractmethod
    def on_eof(self, callback: Callable[[], None]) -> None:
        """Call this once `is_eof`."""

    @abstractmethod
    def release(self) -> None:
        """Stop receiving. If the response is unfinished, the server sees its client go."""
