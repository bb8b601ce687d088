"""The types of what a server lists. They follow the protocol's schema, and are plain dicts at run time.

A dict holds whatever the server sent: keys that are not declared here are kept, and those that are may be wrong.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic refuses the one in `typing` on Python 3.11

from .._protocol.messages import Json


class Icon(TypedDict):
    src: str
    mimeType: NotRequired[str]
    sizes: NotRequired[list[str]]
    theme: NotRequired[Literal["light", "dark"]]


class ToolAnnotations(TypedDict, total=False):
    title: str
    readOnlyHint: bool
    destructiveHint: bool
    idempotentHint: bool
    openWorldHint: bool


class ToolExecution(TypedDict, total=False):
    taskSupport: Literal["forbidden", "optional", "required"]


class ResourceAnnotations(TypedDict, total=False):
    audience: list[Literal["user", "assistant"]]
    priority: float
    lastModified: str


class PromptArgument(TypedDict):
    name: str
    title: NotRequired[str]
    description: NotRequired[str]
    required: NotRequired[bool]


class _Definition(TypedDict):
    name: str
    title: NotRequired[str]
    description: NotRequired[str]
    icons: NotRequired[list[Icon]]
    _meta: NotRequired[Json]


class ListedTool(_Definition):
    """A tool, as `list_tools` gives it: a plain dict, in which all but `name` and `inputSchema` may be absent.

    Attributes:
        name: What to call it by.
        inputSchema: The JSON Schema of its arguments.
        outputSchema: The JSON Schema of its structured content.
        annotations: The server's hints, such as `readOnlyHint`.
        execution: Whether it runs as a task, on a server of revision 2025-11-25.
        title: A name to show to people.
        description: What it is for, as told to a model.
        icons: Images to show with it, each with a `src`.
        _meta: Entries that extensions define.
    """

    inputSchema: Json
    outputSchema: NotRequired[Json]
    annotations: NotRequired[ToolAnnotations]
    execution: NotRequired[ToolExecution]


class ListedResource(_Definition):
    """A resource, as `list_resources` gives it: a plain dict, in which all but `name` and `uri` may be absent.

    Attributes:
        name: Its name for programs.
        uri: What to read it by.
        mimeType: The type of its content.
        size: The size of its content in bytes.
        annotations: Its `audience`, `priority` and `lastModified`.
        title: A name to show to people.
        description: What it is for, as told to a model.
        icons: Images to show with it, each with a `src`.
        _meta: Entries that extensions define.
    """

    uri: str
    mimeType: NotRequired[str]
    size: NotRequired[int]
    annotations: NotRequired[ResourceAnnotations]


class ListedResourceTemplate(_Definition):
    """A resource template, as listed: a plain dict, in which all but `name` and `uriTemplate` may be absent.

    Attributes:
        name: Its name for programs.
        uriTemplate: The pattern of its resources' URIs (RFC 6570).
        mimeType: The type of their content.
        annotations: Their `audience`, `priority` and `lastModified`.
        title: A name to show to people.
        description: What it is for, as told to a model.
        icons: Images to show with it, each with a `src`.
        _meta: Entries that extensions define.
    """

    uriTemplate: str
    mimeType: NotRequired[str]
    annotations: NotRequired[ResourceAnnotations]


class ListedPrompt(_Definition):
    """A prompt, as `list_prompts` gives it: a plain dict, in which all but `name` may be absent.

    Attributes:
        name: What to get it by.
        arguments: What it takes. Each has a `name`, and may say that it is `required`.
        title: A name to show to people.
        description: What it is for, as told to a model.
        icons: Images to show with it, each with a `src`.
        _meta: Entries that extensions define.
    """

    arguments: NotRequired[list[PromptArgument]]
