"""The tools, resources and prompts that the official conformance suite expects, on the public API alone."""

import asyncio
import base64
import io
import wave
from pathlib import Path
from typing import Annotated, Literal

from mcp_types import AudioContent, EmbeddedResource, ImageContent, TextResourceContents
from pydantic import BaseModel, Field, create_model

from nonstick import Context, Header, Server, ToolError
from nonstick.extensions import Skills

server = Server("conformance", version="1.0.0", changing_lists=True, client_logs=True)
server.middleware(Skills(Path(__file__).parents[2] / "examples" / "skills"))

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
IMAGE = ImageContent(data=PIXEL, mime_type="image/png")
Name = create_model("Name", name=str)


def tool(function=None, **options):
    """The suite wants a description on everything."""
    return server.tool(function, description="A conformance fixture.", **options)


def embedded(uri, text, mime_type="text/plain"):
    return EmbeddedResource(resource=TextResourceContents(uri=uri, text=text, mime_type=mime_type))


@tool
def test_simple_text():
    return "This is a simple text response for testing."


@tool
def test_image_content():
    return IMAGE


@tool
def test_audio_content():
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(8))
    return AudioContent(data=base64.b64encode(sound.getvalue()).decode(), mime_type="audio/wav")


@tool
def test_embedded_resource():
    return embedded("test://embedded-resource", "This is an embedded resource content.")


@tool
def test_multiple_content_types():
    data = embedded("test://mixed-content-resource", '{"test":"data","value":123}', "application/json")
    return ["Multiple content types test:", IMAGE, data]


@tool
@tool(name="test_logging_tool")
async def test_tool_with_logging(ctx: Context):
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await ctx.log("info", line)
        await asyncio.sleep(0.05)
    return "Logged."


@tool
def test_error_handling():
    raise ToolError("This tool intentionally returns an error for testing")


@tool
async def test_tool_with_progress(ctx: Context):
    for done in (0, 50, 100):
        await ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


@tool
@tool(name="test_missing_capability")
@tool(name="test_input_required_result_sampling")
async def test_sampling(ctx: Context, prompt: str = "What is the capital of France?"):
    reply = await ctx.sample(prompt, max_tokens=100, key="capital_question")
    return f"LLM response: {reply.content.text}"


@tool
@tool(name="test_streaming_elicitation")
async def test_elicitation(ctx: Context, message: str = "Who are you?"):
    return f"User response: {await ctx.ask(message, create_model('User', username=str, email=str))}"


class Defaults(BaseModel):
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


def titled(*titles):
    return [{"const": f"value{number}", "title": title} for number, title in enumerate(titles, 1)]


class Choices(BaseModel):
    untitledSingle: Literal["option1", "option2", "option3"]
    titledSingle: str = Field(json_schema_extra={"oneOf": titled("First Option", "Second Option", "Third Option")})
    legacyEnum: Literal["opt1", "opt2", "opt3"] = Field(json_schema_extra={"enumNames": ["One", "Two", "Three"]})
    untitledMulti: list[Literal["option1", "option2", "option3"]]
    titledMulti: list[str] = Field(json_schema_extra={"items": {"anyOf": titled("First", "Second", "Third")}})


@tool
async def test_elicitation_sep1034_defaults(ctx: Context):
    return f"Elicitation completed: {await ctx.ask('Check these.', Defaults)}"


@tool
async def test_elicitation_sep1330_enums(ctx: Context):
    return f"Elicitation completed: {await ctx.ask('Choose.', Choices)}"


TEXT = {"type": "string"}


@tool(
    input_schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": TEXT, "city": TEXT}}},
        "properties": dict.fromkeys(["name", "phone", "email"], TEXT)
        | {"address": {"$ref": "#/$defs/address"}, "contactMethod": TEXT | {"enum": ["phone", "email"]}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
)
def json_schema_2020_12_tool(**contact):
    return contact


@tool
def test_custom_header(region: Annotated[str, Header("Region")]):
    return region


@tool
async def test_trigger_tool_change():
    await server.list_changed("tools")


@tool
async def test_trigger_prompt_change():
    await server.list_changed("prompts")


@tool
@tool(name="test_input_required_result_tampered_state")
async def test_input_required_result_elicitation(ctx: Context):
    return f"Hello, {(await ctx.ask('What is your name?', Name, key='user_name')).name}!"


@tool
async def test_input_required_result_list_roots(ctx: Context):
    return f"Roots: {[str(root.uri) for root in await ctx.roots(key='client_roots')]}"


@tool
async def test_input_required_result_request_state(ctx: Context):
    return f"state-ok: {await ctx.ask('Please confirm', create_model('Ok', ok=bool), key='confirm')}"


@tool
@tool(name="test_input_required_result_capabilities")
async def test_input_required_result_multiple_inputs(ctx: Context):
    questions = {
        "elicitation": lambda: ctx.ask("What is your name?", Name, key="user_name"),
        "sampling": lambda: ctx.sample("Generate a greeting", max_tokens=50, key="greeting"),
        "roots": lambda: ctx.roots(key="client_roots"),
    }
    return str(await asyncio.gather(*(ask() for capability, ask in questions.items() if ctx.supports(capability))))


@tool
async def test_input_required_result_multi_round(ctx: Context):
    name = await ctx.ask("Step 1: What is your name?", Name, key="step1")
    color = await ctx.ask("Step 2: What is your favorite color?", create_model("Color", color=str), key="step2")
    return f"{name}, {color}"


@tool
def greet(name: str):
    return f"Hello, {name}!"


@tool(task=True)
async def slow_compute(seconds: float = 0, label: str = ""):
    await asyncio.sleep(seconds)
    return f"Computed {label}."


@tool(task="required")
async def failing_job():
    await asyncio.sleep(0.2)
    raise ToolError("The job failed.")


@tool(task=True)
async def protocol_error_job():
    raise RuntimeError("The job crashed.")


@tool(task=True)
async def confirm_delete(ctx: Context, filename: str = "file"):
    return f"Deleted {filename}." if await ctx.confirm(f"Delete {filename}?") else "Kept."


@tool(task=True)
async def multi_input(ctx: Context):
    return str(await asyncio.gather(ctx.confirm("First?"), ctx.confirm("Second?")))


@tool
async def test_tool_with_task(ctx: Context):
    who = await ctx.ask("What is your name?", Name, key="user_name")
    await ctx.detach(required=True)
    return f"Hello, {who.name}!"


@server.resource("test://static-text", description="Text.")
@server.resource("test://watched-resource", name="watched", description="Text to subscribe to.")
def static_text():
    return "This is the content of the static text resource."


@server.resource("test://static-binary", description="An image.", mime_type="image/png")
def static_binary():
    return base64.b64decode(PIXEL)


@server.resource("test://template/{id}/data", description="Data by id.")
def template(id: str):
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@server.prompt(description="Text.")
def test_simple_prompt():
    return "This is a simple prompt for testing."


@server.prompt(description="Text with arguments.", complete={"arg1": ["paris", "park", "party"]})
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt(description="A resource.")
def test_prompt_with_embedded_resource(resourceUri: str):
    return [embedded(resourceUri, "Embedded resource content for testing."), "Please process the resource above."]


@server.prompt(description="An image.")
def test_prompt_with_image():
    return [IMAGE, "Please analyze the image above."]


@server.prompt(description="A question.")
async def test_input_required_result_prompt(ctx: Context):
    return str(await ctx.ask("What context?", create_model("Setting", context=str), key="user_context"))
