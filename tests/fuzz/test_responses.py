"""The client's HTTP connection, on a stand-in transport so that the fuzzer chooses where each read ends."""

import asyncio
import gzip

from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from nonstick._outbound.http_connection import ClientConnection, Disconnected, NotHttp

from .inputs import CUTS, chunks, damaged, fuzz

PIECES = [b"\r\n", b"\n", b"\r\n\r\n", b"0", b"100", b"101", b"204", b"-1", b" ", b":", b"Content-Length: 1\r\n"]
PIECES += [b"Transfer-Encoding: chunked\r\n", b"Connection: close\r\n", b"HTTP/1.1 200 OK\r\n\r\n"]


class Transport(asyncio.Transport):
    writes, aborted = 0, False

    def writelines(self, _):
        self.writes += 1

    def abort(self):
        self.aborted = True

    def is_closing(self):
        return self.aborted

    def get_write_buffer_size(self):
        return 0


@st.composite
def responses(draw):
    """A valid response, its body, and whether it says where it ends."""
    wire = body = draw(st.binary(max_size=60) | st.just(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"))
    head = draw(st.sampled_from([b"", b"HTTP/1.1 103 Hints\r\nLink: <a>\r\n\r\n"])) + b"HTTP/1.1 200 OK\r\nEmpty:\r\n"
    if draw(st.booleans()):
        head, wire = head + b"Content-Encoding: gzip\r\n", gzip.compress(body, mtime=0)
    match draw(st.sampled_from(["length", "chunks", "close"])):
        case "length":
            return head + b"Content-Length: %d\r\n\r\n" % len(wire) + wire, body, True
        case "chunks":
            parts = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in chunks(wire, draw(CUTS)))
            return head + b"Transfer-Encoding: chunked\r\n\r\n" + parts + b"0\r\nLate: 1\r\n\r\n", body, True
    return head + b"\r\n" + wire, body, False


async def receive(data, cuts):
    """The body, or None for a failure; and whether the connection was fit for another request before it ended."""
    idle = set()
    connection, transport = ClientConnection(idle.add, idle.discard), Transport()
    connection.connection_made(transport)

    async def fetch():
        response, body = await connection.send(URL("http://shop.test"), b"POST", b"{}", 2), b""
        while piece := await response.read_some():
            body += piece
        return body

    call = asyncio.create_task(fetch())
    for chunk in chunks(data, cuts):
        await asyncio.sleep(0)
        connection.data_received(chunk)
    await asyncio.sleep(0)
    reusable = bool(idle)
    connection.eof_received()
    try:
        body = await asyncio.wait_for(call, 60)
    except (Disconnected, NotHttp):
        body = None
    await asyncio.sleep(0)
    assert (transport.writes, transport.aborted, idle) == (1, True, set())
    return body, reusable


@fuzz
@given(responses(), CUTS)
def test_a_response_is_read_wherever_it_is_split(response, cuts):
    data, body, framed = response
    assert asyncio.run(receive(data, cuts)) == (body, framed)


@fuzz
@given(responses().filter(lambda response: response[2]), CUTS, st.data())
def test_a_response_that_is_cut_short_is_never_taken_for_whole(response, cuts, draws):
    data = response[0]
    assert asyncio.run(receive(data[: draws.draw(st.integers(0, len(data) - 1))], cuts)) == (None, False)


@fuzz
@given(responses().filter(lambda response: response[2]), st.binary(min_size=1).filter(bytes.strip), CUTS)
def test_bytes_after_a_response_never_reach_the_next_request(response, extra, cuts):
    assert asyncio.run(receive(response[0] + extra, cuts)) == (response[1], False)


@fuzz
@given(damaged(responses().map(lambda response: response[0]), PIECES), CUTS)
def test_a_damaged_response_has_one_outcome_however_it_is_split(data, cuts):
    assert asyncio.run(receive(data, cuts)) == asyncio.run(receive(data, []))
