import subprocess
import sys

import pytest

from nonstick import Client, Server

UI = "io.modelcontextprotocol/ui"
HTML = "text/html;profile=mcp-app"
SETTINGS = {"csp": {"connectDomains": ["https://*.example.com"]}, "permissions": {"camera": {}}, "prefersBorder": False}


def weather(uri="ui://weather/map"):
    server = Server("weather")

    @server.tool(meta={"ui": {"resourceUri": "ui://weather/map", "visibility": ["model", "app"]}})
    def forecast() -> dict[str, int]:
        return {"degrees": 21}

    @server.resource(uri, meta={"ui": SETTINGS})
    def view(page: str = "map") -> str:
        return f"<!DOCTYPE html><title>{page}</title>"

    return server


@pytest.mark.parametrize("uri", ["ui://weather/map", "ui://weather/{page}"])
async def test_a_host_finds_the_view_with_its_type_and_settings(uri):
    async with Client(weather(uri), capabilities={"extensions": {UI: {"mimeTypes": [HTML]}}}) as host:
        assert host.server_capabilities["extensions"] == {UI: {"mimeTypes": [HTML]}}
        [tool] = await host.list_tools()
        assert tool["_meta"]["ui"] == {"resourceUri": "ui://weather/map", "visibility": ["model", "app"]}
        [listed] = await host.list_resources() + await host.list_resource_templates()
        [read] = (await host.read("ui://weather/map")).contents
    assert read["text"] == "<!DOCTYPE html><title>map</title>"
    assert (read["mimeType"], read["_meta"]) == (listed["mimeType"], listed["_meta"]) == (HTML, {"ui": SETTINGS})


async def test_a_host_without_the_extension_gets_text():
    async with Client(weather()) as host:
        assert (await host.call("forecast")).text == '{"degrees":21}'


async def test_a_server_without_views_does_not_declare_them():
    server = Server("plain")
    server.tool(lambda: "pong", name="ping", meta={"example.com/owner": "ops"})
    async with Client(server) as host:
        assert "extensions" not in host.server_capabilities


@pytest.mark.parametrize(
    ("ui", "message"),
    [
        ("ui://weather/map", "must be a dict"),
        ({"resourceUri": "https://example.com/map"}, "must start with ui://"),
        ({"visibility": "app"}, "visibility is a list"),
        ({"visibility": ["user"]}, "visibility is a list"),
        ({"csp": {}}, "move it to the meta of the ui:// resource"),
    ],
)
def test_a_mistake_in_a_tool_is_named(ui, message):
    with pytest.raises((TypeError, ValueError), match=f"Cannot register the tool.*{message}"):
        Server("weather").tool(lambda: "pong", name="ping", meta={"ui": ui})


@pytest.mark.parametrize(
    ("csp", "message"),
    [
        ("default-src *", "must be a dict"),
        ({"connect_domains": []}, "use connectDomains"),
        ({"connectDomains": "https://example.com"}, "list of origins"),
        ({"resourceDomains": ["https://example.com; script-src *"]}, "list of origins"),
    ],
)
def test_a_mistake_in_a_policy_is_named(csp, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Server("weather").resource("ui://weather/map", meta={"ui": {"csp": csp}})(lambda: "")


async def test_a_missing_view_stops_the_server_from_starting():
    with pytest.raises(ValueError, match="'forecast' names a missing view"):
        async with weather("ui://weather/chart"):
            pass


def test_the_command_names_a_missing_view_without_a_traceback(tmp_path):
    tool = "server.tool(lambda: 1, name='ping', meta={'ui': {'resourceUri': 'ui://gone'}})"
    (tmp_path / "app.py").write_text(f"from nonstick import Server\nserver = Server('weather')\n{tool}\n")
    command = [sys.executable, "-m", "nonstick", "serve", tmp_path / "app.py", "--stdio"]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=60)
    message = "nonstick: The tool 'ping' names a missing view. Add @server.resource('ui://gone').\n"
    assert (done.returncode, done.stderr) == (2, message)
