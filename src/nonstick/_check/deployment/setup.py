"""From what the user asked for to a running deployment, and back to nothing."""

import asyncio
import os
import re
import string
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from ..._outbound.web import Address
from ..reports.results import CheckError
from ..reports.scrubbing import Scrubber
from ..scene import Deployment
from ..workflow.schema import Identities, Workflow, environment, load, verify
from .otlp import receiving
from .replicas import Launched, Replica
from .survey import survey

_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Setup:
    urls: Sequence[str]
    start: str | None
    token: str | None
    headers: Mapping[str, str]
    workflow: Path | None = None
    otlp_port: int | None = None
    path: str = "/mcp"
    timeout: float = 30
    wait: float = 7


@asynccontextmanager
async def deployed(setting: Setup) -> AsyncIterator[Deployment]:
    if bool(setting.urls) == bool(setting.start):
        raise CheckError("Give either the URL of each replica, or --start 'COMMAND {port}' to launch two.")
    if not (0 < setting.timeout <= 3600 and 0 < setting.wait <= 3600):
        raise CheckError("The timeout and the wait must each be above 0 and at most 3600 seconds.")
    workflow = load(setting.workflow) if setting.workflow else None
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="check-", ignore_cleanup_errors=True)))
        env = dict(os.environ) | {"scratch": str(scratch)}
        if workflow:
            env = environment(workflow.env, env) | env
            verify(workflow, env)
        owner, stranger = _tokens(workflow.identities if workflow else Identities(), env, setting.token)
        replicas = _given(setting, owner, stranger)
        scrub = Scrubber([owner or "", stranger or "", *_secrets(setting, replicas, workflow, env)])
        receiver = None
        if workflow and (setting.start or setting.otlp_port):
            receiver = await stack.enter_async_context(receiving(setting.otlp_port or 0))

        def launch(name: str, extra: dict[str, str]) -> Launched:
            variables = env | (receiver.env if receiver else {}) | {"PYTHONUNBUFFERED": "1"} | extra
            return Launched(name, setting.start or "", setting.path, variables, scratch)

        http = await stack.enter_async_context(_session())
        deployment = Deployment(
            replicas=replicas,
            http=http,
            scrub=scrub,
            workflow=workflow,
            env=env,
            headers=dict(setting.headers),
            owner=owner,
            stranger=stranger,
            timeout=setting.timeout,
            wait=setting.wait,
            launch=launch if setting.start else None,
            receiver=receiver,
        )
        try:
            launched: list[Launched] = []
            stack.push_async_callback(_stop, launched)
            # One after the other: a race to create a database is not what is being tested.
            for name in "AB" if setting.start else "":
                launched.append(launch(name, {}))
                await launched[-1].start()
            replicas += launched
            await survey(deployment)
            yield deployment
        except CheckError as error:
            raise CheckError(scrub.text(str(error))) from None


async def _stop(replicas: list[Launched]) -> None:
    await asyncio.gather(*(replica.stop() for replica in replicas))


def _session() -> aiohttp.ClientSession:
    """No cookie, since a balancer's would bring affinity back. No reused connection, which aiohttp might retry on."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
    )


def _tokens(identities: Identities, env: Mapping[str, str], given: str | None) -> tuple[str | None, str | None]:
    tokens = []
    for role, variable in (("owner", identities.owner), ("stranger", identities.stranger)):
        if variable and not env.get(variable, "").strip():
            # What is not plainly a variable's name may be the token itself, put there by mistake.
            name = variable if re.fullmatch("[A-Z][A-Z_]*[0-9]?", variable) else "the variable"
            raise CheckError(f"Set {name} to a token: identities.{role} names an environment variable.")
        tokens.append(env[variable].strip() if variable else None)
    owner, stranger = tokens[0] or (given or "").strip() or None, tokens[1]
    if stranger and stranger == owner:
        raise CheckError("The owner and the stranger have the same token. Give each a different user's.")
    return owner, stranger


def _given(setting: Setup, *tokens: str | None) -> list[Replica]:
    try:
        for token in tokens:
            Address("http://127.0.0.1", auth=token, headers=setting.headers)
        urls = list(dict.fromkeys(Address(url).url for url in setting.urls))
    except ValueError as error:
        raise CheckError(str(error)) from None
    if len(urls) > len(string.ascii_uppercase):
        raise CheckError("Give at most 26 replicas.")
    return [Replica(name, url) for name, url in zip(string.ascii_uppercase, urls, strict=False)]


def _secrets(setting: Setup, replicas: list[Replica], workflow: Workflow | None, env: Mapping[str, str]) -> list[str]:
    """Whatever else the user sends that may be a credential."""
    values = [value.rpartition(" ")[2] for name, value in setting.headers.items() if name.lower() != "host"]
    values += [value for replica in replicas for value in replica.url.query.values()]
    values += [env[name] for name in workflow.variables] if workflow else []
    return [value for value in values if len(value) >= _SHORTEST_SECRET]
