"""The Apps extension, which needs no names of its own: a view is a `ui://` resource that a tool's `meta` names.

Hosts ignore what they do not understand, so a slip shows as a blank frame. These checks make it an error instead.
"""

import re

from .._protocol.messages import Json

SCHEME = "ui://"
MIME_TYPE = "text/html;profile=mcp-app"

_ORIGIN_LISTS = ("connectDomains", "resourceDomains", "frameDomains", "baseUriDomains")


def tool_view(meta: Json) -> str | None:
    """The URI of the view that a tool names."""
    ui = _settings(meta, "ui")
    if misplaced := ui.keys() & {"csp", "permissions", "domain", "prefersBorder"}:
        raise ValueError(f"hosts read {min(misplaced)!r} from the view; move it to the meta of the {SCHEME} resource")
    visibility = ui.get("visibility", [])
    if type(visibility) is not list or not all(who in ("model", "app") for who in visibility):
        raise ValueError('visibility is a list of "model", "app" or both')
    uri = ui.get("resourceUri")
    if uri is not None and not (isinstance(uri, str) and uri.startswith(SCHEME)):
        raise ValueError(f"resourceUri must start with {SCHEME}")
    return uri


def check_view(meta: Json) -> None:
    for name, origins in _settings(_settings(meta, "ui"), "csp").items():
        if name == "wasmUnsafeEval":
            continue
        if name not in _ORIGIN_LISTS:
            raise ValueError(f"csp has no {name!r}; use {', '.join(_ORIGIN_LISTS)} or wasmUnsafeEval")
        if type(origins) is not list or not all(re.fullmatch(r"[^\s;,'\"]+", str(each)) for each in origins):
            raise ValueError(f'{name} is a list of origins, such as ["https://example.com"]')


def with_settings(result: Json, meta: Json) -> Json:
    """Hosts take a view's settings from what they read, not from the list of resources."""
    for part in result["contents"] if "ui" in meta else ():
        part["_meta"] = {"ui": meta["ui"]} | part.get("_meta", {})
    return result


def _settings(holder: Json, name: str) -> Json:
    settings = holder.get(name, {})
    if type(settings) is not dict:
        raise TypeError(f"{name!r} in meta must be a dict")
    return settings
