"""JSON-RPC messages to and from bytes, and the checks that every request must pass."""

import codecs
import re
from typing import Any

import msgspec

from .errors import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    PARSE_ERROR,
    UNSUPPORTED_VERSION,
    ProtocolError,
    error_object,
    quoted,
)
from .messages import CAPABILITIES_KEY, LOG_LEVEL_KEY, LOG_LEVELS, VERSION_KEY, Json, Prebuilt, RequestId

MAX_DEPTH = 128
_MOST_CONTAINERS = 1_000_000
# Up to the next bracket that is outside a string. Nothing backtracks, so this takes one pass and no memory.
_NEXT_CONTAINER = rb'(?:[^"\[{]++|"(?:[^"\\]++|\\.)*+")*+[\[{]'
_SURROGATE = rb"\\u[dD][89a-fA-F]"
_HALF_A_CHARACTER = " If a string was cut in the middle of a character, such as an emoji, leave out that half."

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def decode(data: bytes) -> Any:
    try:
        message = _decode(data.removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        advice = _HALF_A_CHARACTER if re.search(_SURROGATE, data) else ""
        raise ProtocolError(PARSE_ERROR, f"Send one JSON-RPC message as UTF-8 JSON. {error}.{advice}") from None
    except RecursionError:
        raise _too_deep() from None
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH:
        level: list[Any] = [[message]]
        for _ in range(MAX_DEPTH + 1):
            level = [
                child
                for parent in level
                for child in (parent.values() if type(parent) is dict else parent)
                if type(child) is dict or type(child) is list
            ]
        if level:
            raise _too_deep()
    return message


def _too_deep() -> ProtocolError:
    return ProtocolError(INVALID_REQUEST, f"The message is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def check_breadth(data: bytes, most: int = _MOST_CONTAINERS) -> int:
    """Refuse JSON that would take a hundred times its size to decode. Gives a bound on its objects and arrays."""
    brackets = data.count(b"{") + data.count(b"[")
    if brackets > most and re.match(rb"(?:%b){%d}+" % (_NEXT_CONTAINER, most + 1), data):
        message = f"The message holds more than {most} objects and arrays. Send it in parts."
        raise ProtocolError(INVALID_REQUEST, message, status=413)
    return brackets


def too_large(limit: int, setting: str | None) -> ProtocolError:
    advice = f"Send less, or raise the server's {setting}." if setting else "Send less."
    message = f"The message is over {limit} bytes. {advice}"
    return ProtocolError(INVALID_REQUEST, message, status=413)


def message_id(message: Any) -> RequestId | None:
    """The id of a message. None for a notification."""
    if type(message) is not dict:
        raise ProtocolError(INVALID_REQUEST, "Send a single JSON-RPC message, which is a JSON object.")
    id = message.get("id")
    if type(id) is int or type(id) is str or "id" not in message:
        return id
    raise ProtocolError(INVALID_REQUEST, 'The "id" must be a string or an integer.')


def is_response(message: Any) -> bool:
    return type(message) is dict and "method" not in message and ("result" in message or "error" in message)


def is_notification(message: Any) -> bool:
    """Whether no reply is due, even if the message is malformed."""
    return type(message) is dict and "id" not in message and type(message.get("method")) is str


def parts(message: Json) -> tuple[str, Json, Json]:
    """The method, params and `_meta` of a request or notification."""
    method = message.get("method")
    if message.get("jsonrpc") != "2.0" or type(method) is not str:
        raise ProtocolError(INVALID_REQUEST, 'A request needs "jsonrpc": "2.0" and a string "method".')
    params = mapping(message, "params")
    return method, params, mapping(params, "_meta")


def mapping(holder: Json, name: str) -> Json:
    """An object member, where missing, null and empty all mean nothing."""
    value = holder.get(name)
    if type(value) is dict:
        return value
    if value is None or value == [] or value == "":
        return {}
    raise ProtocolError(INVALID_PARAMS, f'"{name}" must be a JSON object.')


def string(holder: Json, name: str) -> str:
    value = holder.get(name)
    if type(value) is not str:
        raise ProtocolError(INVALID_PARAMS, f'"{name}" is required, and must be a string.')
    return value


def declared_version(meta: Json) -> str:
    version = meta.get(VERSION_KEY)
    if type(version) is not str:
        raise ProtocolError(INVALID_PARAMS, f'Every request needs params._meta["{VERSION_KEY}"], a string.')
    return version


def declared_capabilities(meta: Json) -> Json:
    capabilities = meta.get(CAPABILITIES_KEY)
    if type(capabilities) is not dict:
        raise ProtocolError(INVALID_PARAMS, f'Every request needs params._meta["{CAPABILITIES_KEY}"], an object.')
    if meta.get(LOG_LEVEL_KEY) is not None:
        log_level(meta[LOG_LEVEL_KEY])
    return capabilities


def log_level(level: object) -> int:
    if level not in LOG_LEVELS:
        raise ProtocolError(INVALID_PARAMS, f"Unknown log level {quoted(level)}. Use one of: {', '.join(LOG_LEVELS)}.")
    return LOG_LEVELS.index(level)


def unsupported_version(requested: str, supported: tuple[str, ...]) -> ProtocolError:
    message = f"Protocol version {quoted(requested)} is not served. Use one of: {', '.join(supported)}."
    return ProtocolError(UNSUPPORTED_VERSION, message, {"supported": supported, "requested": requested})


def encode_result(id: RequestId, result: Json) -> bytes:
    body = result.encoded if type(result) is Prebuilt else encode(result)
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (encode(id), body)


def encode_error(id: RequestId | None, error: ProtocolError) -> bytes:
    return encode({"jsonrpc": "2.0"} | ({} if id is None else {"id": id}) | {"error": error_object(error)})
