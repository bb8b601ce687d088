"""Checking a result against its tool's output schema, which is a stranger's and may be built to stall a validator."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .._outbound.link import member
from .._protocol.envelope import decode
from .._protocol.errors import quoted
from .._protocol.messages import Json

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_PARTS = 5000
# With these, following each `$ref` from the root no longer bounds the work.
_UNBOUNDED = {"$id", "$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"}


def mismatch(schema: bytes, result: Json) -> str | None:
    """Say which rule of the schema a result breaks, or None. The text quotes no value, so that it may be logged."""
    if "structuredContent" not in result:
        return "there is no structured content"
    validator = _validator(schema)
    if validator is None or validator.is_valid(result["structuredContent"]):
        return None
    try:
        validator.validate(result["structuredContent"])
    except ValueError as error:
        return f"it breaks the rule at {quoted('/'.join(map(str, getattr(error, 'schema_path', ()))))}"
    return None


@lru_cache(256)
def _validator(encoded: bytes) -> "Validator | None":
    import jsonschema_rs

    schema = decode(encoded)
    schema.pop("$id", None)
    if not _bounded(schema):
        return None
    try:
        return jsonschema_rs.validator_for(schema, offline=True, pattern_options=jsonschema_rs.RegexOptions())
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def _bounded(schema: Json) -> bool:
    """Whether a schema is small with every reference written out, which a recursive one never is."""
    # Draft 4 spells `$id` without the dollar.
    if "draft-04" in str(schema.get("$schema")):
        return False
    waiting: list[Any] = [schema]
    for part in waiting:
        if len(waiting) > _PARTS:
            return False
        if type(part) is list:
            waiting += part
        elif type(part) is dict:
            if not _UNBOUNDED.isdisjoint(part):
                return False
            waiting += part.values()
            if "$ref" in part:
                if not (target := _target(schema, part["$ref"])):
                    return False
                waiting.append(target)
    return True


def _target(schema: Json, reference: object) -> Json:
    if type(reference) is not str or not reference.startswith("#/") or "%" in reference:
        return {}
    for step in reference.split("/")[1:]:
        schema = member(schema, step.replace("~1", "/").replace("~0", "~"))
    return schema
