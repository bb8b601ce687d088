"""An author's own HTTP routes."""

import asyncio
import http.client
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route

from nonstick import Auth, Caller, Limits, Server, SignIn, StaticTokens
from tests.harness.hosted import hosted
from tests.harness.processes import PATIENCE, eventually, serve
from tests.harness.wire import Wire


async def fetch(wire, path, method="GET", body=None, **headers):
    """The response, with its body as `.said`."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with Wire(wire.url.removesuffix("/mcp") + path).open(body, headers, method) as response:
        response.said = await response.text()
        return response


def saying(text):
    return lambda request: PlainTextResponse(text)


async def test_paths_and_methods():
    server = Server("routes")

    @server.route("/orders/{id:int}", methods=["get", "PUT"])
    async def order(request):
        return JSONResponse([request.method, request.path_params, dict(request.query_params)])

    server.route("/orders/{id:int}", "DELETE")(saying("deleted"))
    server.route("/orders/0")(saying("fixed"))
    server.route("/thread")(lambda request: PlainTextResponse(threading.current_thread().name))
    async with hosted(server) as wire:
        assert (await fetch(wire, "/orders/7?full=1")).said == '["GET",{"id":7},{"full":"1"}]'
        assert (await fetch(wire, "/orders/7/", "PUT")).said == '["PUT",{"id":7},{}]'
        assert (await fetch(wire, "/orders/7", "DELETE")).said == "deleted"
        assert (await fetch(wire, "/orders/0")).said == "fixed"
        assert (await fetch(wire, "/thread")).said.startswith("nonstick-handler")
        refused = await fetch(wire, "/orders/7", "POST")
        assert (refused.status, refused.headers.getall("Allow")) == (405, ["DELETE, GET, HEAD, PUT"])
        for path in ("/orders/x", "/orders/" + "9" * 5000, "/thread%0A"):
            assert (await fetch(wire, path)).status == 404


async def verify(token):
    return {"ann": Caller("ann", scopes=frozenset({"admin"})), "bob": Caller("bob")}.get(token)


@pytest.mark.parametrize("mount", ["", "/shop"])
async def test_auth_challenges_as_the_endpoint_does(mount):
    server = Server("routes", auth=Auth(verify, issuer="https://id.example.com"))
    server.tool(lambda: "", name="wipe", scopes="admin")
    server.route("/open")(saying("open"))
    server.route("/me", auth=True)(lambda request: PlainTextResponse(request.user.subject))
    server.route("/admin", scopes="admin")(saying("admin"))
    async with hosted(Starlette(routes=[Mount(mount, server)]), path=f"{mount}/mcp") as wire:
        assert (await fetch(wire, "/open")).said == "open"
        assert (await fetch(wire, "/me", Authorization="Bearer bob")).said == "bob"
        assert (await fetch(wire, "/admin", Authorization="Bearer ann")).said == "admin"
        for token, status in [(None, 401), ("Bearer wrong", 401), ("Bearer bob", 403)]:
            ours = await fetch(wire, "/admin", Authorization=token)
            theirs = await wire.call("wipe", headers={"Authorization": token})
            assert ours.status == theirs.status == status
            assert ours.headers["WWW-Authenticate"] == theirs.headers["WWW-Authenticate"]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("/x", {"auth": True}, "the server needs auth"),
        ("/x", {"scopes": "admin"}, "the server needs auth"),
        ("/x", {"auth": Auth(verify)}, "True or False"),
        ("x", {}, "starts with '/'"),
        ("/x", {"methods": []}, "list of HTTP methods"),
        ("/{a:colour}", {}, "Unknown path convertor"),
        ("/taken/{other:str}", {}, "already a route for GET /taken/{id}"),
        ("/mcp", {}, "itself answers"),
        ("/mcp/x", {}, "itself answers"),
        ("/account/connections", {}, "itself answers"),
        ("/account/confirm/{x}", {}, "itself answers"),
    ],
)
def test_mistakes_are_refused_when_declared(path, options, message):
    server = Server("routes")
    server.route("/taken/{id}")(saying(""))
    with pytest.raises((TypeError, ValueError), match=message):
        server.route(path, **options)(saying(""))


def test_a_handler_takes_the_request_alone():
    with pytest.raises(TypeError, match="takes one argument"):
        Server("routes").route("/{id}")(lambda request, id: None)


@pytest.mark.parametrize("path", ["/oauth/callback", "/.well-known/oauth-protected-resource"])
def test_oauth_paths_are_free_only_where_the_server_has_none(path):
    (plain := Server("plain")).route(path)(saying(""))
    signed = Server("signed", auth=SignIn("https://id.example.com", client_id="a", client_secret="b"))
    with pytest.raises(ValueError, match="itself answers"):
        signed.route(path)(saying(""))
    with pytest.raises(ValueError, match="itself answers"):
        signed.include(plain)


async def test_a_catch_all_takes_nothing_from_the_server(tmp_path):
    auth = Auth(verify, issuer="https://id.example.com")
    server = Server("routes", auth=auth, confirm_by_link=True, store=f"sqlite:///{tmp_path}/s.db")
    server.tool(lambda: "pong", name="ping")
    server.route("/{rest:path}", methods=["GET", "POST"])(saying("mine"))
    async with hosted(server, token="bob") as wire:
        assert (await wire.call("ping")).text == "pong"
        for path in ("/healthz", "/readyz", "/mcp/", "/account/confirm/a/b", "/.well-known/oauth-protected-resource"):
            assert (await fetch(wire, path)).said != "mine"
        assert [(await fetch(wire, path)).said for path in ("/", "/health")] == ["mine", "mine"]


async def test_a_routes_urls_have_the_public_scheme():
    server = Server("routes", public_url="https://mcp.example.com")
    server.route("/back", name="back")(lambda request: PlainTextResponse(str(request.url_for("back"))))
    async with hosted(server) as wire:
        assert (await fetch(wire, "/back", Host="mcp.example.com")).said == "https://mcp.example.com/back"
        assert (await fetch(wire, "/back")).said.startswith("http://127.0.0.1:")


async def test_hosts_and_origins():
    server = Server("routes", allowed_origins="https://app.example.com")
    server.route("/hook", methods=["PUT"])(saying("ok"))
    server.route("/healthz")(saying("mine"))
    async with hosted(server) as wire:
        assert (await fetch(wire, "/hook", "PUT", Host="other.example.com")).status == 403
        assert (await fetch(wire, "/healthz", Host="other.example.com")).said == "mine"
        for origin, allowed in [("https://app.example.com", True), ("https://id.example.com", False), ("null", False)]:
            sent = await fetch(wire, "/hook", "PUT", Origin=origin)
            assert (sent.said, "Access-Control-Allow-Origin" in sent.headers) == ("ok", allowed)
            asked = await fetch(wire, "/hook", "OPTIONS", Origin=origin, Access_Control_Request_Method="PUT")
            assert asked.headers.get("Access-Control-Allow-Methods") == ("PUT" if allowed else None)


async def test_the_body_is_any_bytes_within_the_limits():
    server = Server("routes", limits=Limits(body_bytes=3_000_000, upload=2))

    @server.route("/size", methods=["POST"])
    async def size(request):
        return JSONResponse(len(await request.body()))

    async with hosted(server) as wire:
        assert (await fetch(wire, "/size", "POST", b"[{\xff" * 1_000_000)).said == "3000000"
        for rest, status in [(b"3000001\r\n\r\n", b"413"), (b"10\r\n\r\nslow", b"408")]:
            reader, writer = await asyncio.open_connection("127.0.0.1", int(wire.url.split(":")[2][:-4]))
            with closing(writer):
                writer.write(b"POST /size HTTP/1.1\r\nHost: localhost\r\nContent-Length: " + rest)
                assert (await reader.readline()).split()[1] == status


async def test_routes_count_as_calls():
    server, entered, gate = Server("routes", limits=Limits(calls=1)), asyncio.Event(), asyncio.Event()

    server.route("/healthz")(saying("alive"))

    @server.route("/slow")
    async def slow(request):
        entered.set()
        await gate.wait()
        return PlainTextResponse("done")

    async with hosted(server) as wire:
        first = asyncio.create_task(fetch(wire, "/slow"))
        await entered.wait()
        assert (await fetch(wire, "/slow")).status == 503
        assert (await fetch(wire, "/healthz")).said == "alive"
        gate.set()
        assert [(await first).said, (await fetch(wire, "/slow")).said] == ["done", "done"]


@pytest.mark.parametrize("outcome", [KeyError("secret"), SystemExit("secret"), asyncio.CancelledError(), {"secret": 1}])
async def test_a_failure_is_logged_and_not_shown(outcome, caplog):
    server = Server("routes")

    @server.route("/fail/{token}")
    async def fail(request):
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    async with hosted(server) as wire:
        failed = await fetch(wire, "/fail/abc")
    assert (failed.status, failed.said) == (500, "Internal Server Error")
    assert "The route /fail/{token} failed." in caplog.messages


@pytest.mark.parametrize(("status", "headers"), [(103, {}), (1000, {}), (200, {"a: b": "c"}), (200, {"a": "b\0"})])
async def test_a_head_that_http_does_not_allow_is_a_failure(status, headers, caplog):
    server = Server("routes")
    server.route("/bad")(lambda request: Response("x", status, headers))
    async with hosted(server) as wire:
        assert (await fetch(wire, "/bad")).status == 500
    assert "ValueError: A response" in caplog.text


async def test_another_servers_headers_may_be_passed_on():
    server = Server("routes")
    theirs = {"Date": "Thu, 01 Jan 1970 00:00:00 GMT", "Content-Length": "0", "Connection": "Close"}
    server.route("/relayed")(lambda request: Response(None, 204, theirs))
    async with hosted(server) as wire:
        headers = (await fetch(wire, "/relayed")).headers
    assert theirs["Date"] not in headers.getall("Date", [])
    assert ("Content-Length" in headers, headers["Connection"]) == (False, "close")


async def test_an_http_exception_is_a_response():
    server = Server("routes")

    @server.route("/gone")
    def gone(request):
        raise HTTPException(410, "It has gone.", {"x-why": "age"})

    async with hosted(server) as wire:
        reply = await fetch(wire, "/gone")
    assert (reply.status, reply.said, reply.headers["x-why"]) == (410, "It has gone.", "age")


@pytest.mark.parametrize("mount", ["", "/shop"])
async def test_mounted_in_another_app(mount):
    server = Server("routes")
    server.route("/orders/{id}", name="order")(lambda request: PlainTextResponse(str(request.url_for("order", id=8))))
    server.route("/stream")(lambda request: StreamingResponse(iter(["a", "b"])))
    app = Starlette(routes=[Route("/theirs/", saying("theirs")), Mount(mount, server)])
    async with hosted(app, path=f"{mount}/mcp") as wire:
        assert (await fetch(wire, "/orders/7")).said == wire.url.replace("/mcp", "/orders/8")
        assert (await fetch(wire, "/stream")).said == "ab"
        assert (await fetch(wire, "/theirs")).status == (404 if mount else 307)


APP = """
import asyncio, itertools
from starlette.background import BackgroundTask
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response, StreamingResponse
from nonstick import Server

server = Server("routes")
notes, gate = [], asyncio.Event()
server.route("/notes")(lambda request: JSONResponse(notes))
server.route("/readyz")(lambda request: PlainTextResponse("ready"))
server.route("/file")(lambda request: FileResponse(__file__))
server.route("/status/{code:int}")(lambda request: JSONResponse(None, request.path_params["code"]))
server.route("/header")(lambda request: Response(headers={"x": "a\\r\\nb: c"}))
server.route("/short")(lambda request: Response("abc", headers={"content-length": "9"}))
server.route("/later")(lambda request: Response(background=BackgroundTask(notes.append, "later")))

@server.route("/form", methods=["POST"])
async def form(request):
    sent = await request.form()
    name = sent["name"] if isinstance(sent["name"], str) else (await sent["name"].read()).decode()
    return JSONResponse([name, request.client.host, str(request.url)])

@server.route("/open")
async def open_gate(request):
    gate.set()
    return Response()

@server.route("/stream/{kind}")
async def stream(request):
    kind = request.path_params["kind"]

    async def chunks():
        try:
            if kind == "gated":
                await gate.wait()
            for number in itertools.count() if kind in ("endless", "events") else range(3):
                yield f"data: {number}\\n\\n"
                if kind != "endless":
                    await asyncio.sleep(0.05)
            if kind == "broken":
                raise KeyError("secret")
        finally:
            notes.append(kind)

    return StreamingResponse(chunks(), media_type="text/event-stream" if kind == "events" else "text/plain")
"""
STREAMED = b"data: 0\n\ndata: 1\n\ndata: 2\n\n"


@pytest.fixture(scope="module")
def app(processes, tmp_path_factory):
    (path := tmp_path_factory.mktemp("routes") / "app.py").write_text(APP)
    return path


@pytest.fixture(scope="module")
def process(app):
    with serve(app) as process:
        yield process


def connect(process):
    return closing(http.client.HTTPConnection("127.0.0.1", process.port, timeout=PATIENCE))


@pytest.fixture
def connection(process):
    with connect(process) as connection:
        yield connection


def ask(connection, method, path, body=None, **headers):
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    return response.status, response.read()


def test_every_kind_of_response_leaves_the_connection_usable(connection):
    assert ask(connection, "GET", "/stream/plain") == (200, STREAMED)
    first = connection.sock
    assert ask(connection, "HEAD", "/stream/endless") == (200, b"")
    assert ask(connection, "HEAD", "/file") == (200, b"")
    assert ask(connection, "GET", "/file") == (200, APP.encode())
    assert ask(connection, "GET", "/file", Range="bytes=1-6") == (206, b"import")
    assert ask(connection, "GET", "/status/204") == (204, b"")
    assert ask(connection, "GET", "/status/304") == (304, b"")
    assert ask(connection, "GET", "/status/599") == (599, b"null")
    assert ask(connection, "GET", "/header") == (500, b"Internal Server Error")
    assert connection.sock is first


def test_a_response_with_a_wrong_length_is_cut(connection):
    with pytest.raises(http.client.RemoteDisconnected):
        ask(connection, "GET", "/short")


def test_forms(connection, process):
    expected = (200, b'["Ann B","127.0.0.1","http://127.0.0.1:%d/form"]' % process.port)
    assert ask(connection, "POST", "/form", "name=Ann+B", Content_Type="application/x-www-form-urlencoded") == expected
    upload = b'--x\r\nContent-Disposition: form-data; name="name"; filename="a"\r\n\r\nAnn B\r\n--x--\r\n'
    assert ask(connection, "POST", "/form", iter([upload]), Content_Type="multipart/form-data; boundary=x") == expected
    assert ask(connection, "POST", "/form", upload, Content_Type="multipart/form-data")[0] == 400


def test_a_streams_head_comes_before_its_body(connection, process):
    connection.request("GET", "/stream/gated")
    response = connection.getresponse()
    with connect(process) as other:
        ask(other, "GET", "/open")
    assert response.read() == STREAMED


def test_a_stream_that_fails_is_cut(connection):
    with pytest.raises(http.client.IncompleteRead) as cut:
        ask(connection, "GET", "/stream/broken")
    assert cut.value.partial == STREAMED


def test_a_client_that_has_finished_sending_gets_the_bytes_unchanged(connection):
    connection.request("GET", "/stream/plain")
    connection.sock.shutdown(socket.SHUT_WR)
    assert connection.getresponse().read() == STREAMED


async def test_a_stream_ends_with_its_client_and_background_work_runs(connection, process):
    with connect(process) as leaving:
        leaving.request("GET", "/stream/events")
        with leaving.getresponse() as response:
            assert response.readline() == b"data: 0\n"
    ask(connection, "GET", "/later")
    await eventually(lambda: all(each in ask(connection, "GET", "/notes")[1] for each in (b"events", b"later")))


async def test_while_draining(app):
    with serve(app, "--drain", "60") as process, connect(process) as events, connect(process) as download:
        events.request("GET", "/stream/events")
        download.request("GET", "/stream/gated")
        listening, downloading = events.getresponse(), download.getresponse()
        with connect(process) as other:
            assert ask(other, "GET", "/readyz") == (200, b"ready")
            process.signal(signal.SIGTERM)
            await eventually(lambda: ask(other, "GET", "/readyz")[0] == 503)
            assert listening.read().startswith(b"data: 0\n\n")
            assert ask(other, "GET", "/open")[0] == 200
        assert downloading.read() == STREAMED


@pytest.mark.processes
def test_a_server_without_routes_or_includes_loads_neither():
    program = """
import asyncio, sys
from nonstick import Server

async def main():
    async def ignore(event): ...
    async with Server("plain") as server:
        scope = {"type": "http", "method": "GET", "path": "/nothing", "headers": [(b"host", b"localhost")]}
        await server(scope, None, ignore)

asyncio.run(main())
print([name for name in sys.modules if name.endswith(("starlette", "routes", "included", "including", "overlap"))])
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("has_auth", [True, False])
async def test_a_route_that_is_open_without_saying_so_is_pointed_out(caplog, has_auth):
    server, part = Server("shop", auth=StaticTokens({"t": Caller("ann")}) if has_auth else None), Server("part")
    server.route("/forgotten")(saying("open"))
    part.route("/included")(saying("open"))
    server.route("/hook", auth=False)(saying("open"))
    if has_auth:
        server.route("/guarded", auth=True)(saying("closed"))
        server.route("/scoped", scopes="reports")(saying("closed"))
    server.include(part)
    async with hosted(server) as wire:
        assert [(await fetch(wire, path)).said for path in ("/forgotten", "/included", "/hook")] == ["open"] * 3
    warned = [record.args[0] for record in caplog.records if "open to anyone" in record.message]
    assert warned == (["/forgotten", "/included"] if has_auth else [])
