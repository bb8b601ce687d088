"""A loopback proxy that puts a database at a distance, and counts the bytes that cross."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Proxy:
    def __init__(self, port, round_trip):
        self.bytes = 0
        self._port = port
        self._delay = round_trip / 2
        self._connections = set()

    @asynccontextmanager
    async def listening(self):
        """The proxy's own port, for as long as the block lasts."""
        async with await asyncio.start_server(self._connect, "127.0.0.1", 0) as server:
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                for writer in self._connections:
                    writer.transport.abort()

    async def _connect(self, client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._connections |= {client_writer, server_writer}
        await asyncio.gather(self._copy(client_reader, server_writer), self._copy(server_reader, client_writer))

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**24):
                self.bytes += len(data)
                await asyncio.sleep(self._delay)
                writer.write(data)
        writer.close()
