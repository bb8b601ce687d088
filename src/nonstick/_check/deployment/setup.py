"""Turns the user's options into a running deployment, and tears it down afterwards."""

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

from ..._outbound.http_client import Address
from ..context import Deployment
from ..reports.results import CheckError
from ..reports.scrubbing import Scrubber
from ..workflow.schema import Identities, Workflow, environment, load, verify
from .discovery import discover_deployment
from .otlp import receiving
from .replicas import LaunchedReplica, Replica

_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Setup:
    """The options that say what to test and how to reach it. Each is the flag of the same name."""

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
async def open_deployment(setup: Setup) -> AsyncIterator[Deployment]:
    """Launch or find the replicas, and discover what they offer. Launched replicas are stopped on exit."""
    _validate(setup)
    workflow = load(setup.workflow) if setup.workflow else None
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="check-", ignore_cleanup_errors=True)))
        env = dict(os.environ) | {"scratch": str(scratch)}
        if workflow:
            env = environment(workflow.env, env) | env
            verify(workflow, env)
        owner, stranger = _tokens(workflow.identities if workflow else Identities(), env, setup.token)
        replicas = _replicas_at_urls(setup, owner, stranger)
        scrub = Scrubber([owner or "", stranger or "", *_secrets(setup, replicas, workflow, env)])
        receiver = None
        if workflow and (setup.start or setup.otlp_port):
            receiver = await stack.enter_async_context(receiving(setup.otlp_port or 0))

        def launch(name: str, extra: dict[str, str]) -> LaunchedReplica:
            variables = env | (receiver.env if receiver else {}) | {"PYTHONUNBUFFERED": "1"} | extra
            return LaunchedReplica(name, setup.start or "", setup.path, variables, scratch)

        http = await stack.enter_async_context(_session())
        deployment = Deployment(
            replicas=replicas,
            http=http,
            scrub=scrub,
            workflow=workflow,
            env=env,
            headers=dict(setup.headers),
            owner=owner,
            stranger=stranger,
            timeout=setup.timeout,
            wait=setup.wait,
            launch=launch if setup.start else None,
            receiver=receiver,
        )
        try:
            if setup.start:
                launched: list[LaunchedReplica] = []
                stack.push_async_callback(_stop, launched)
                # One after the other: a race to create a database is not what is being tested.
                for name in ("A", "B"):
                    launched.append(launch(name, {}))
                    await launched[-1].start()
                replicas += launched
            await discover_deployment(deployment)
            yield deployment
        except CheckError as error:
            raise CheckError(scrub.text(str(error))) from None


def _validate(setup: Setup) -> None:
    if bool(setup.urls) == bool(setup.start):
        raise CheckError("Give either the URL of each replica, or --start 'COMMAND {port}' to launch two.")
    if not (0 < setup.timeout <= 3600 and 0 < setup.wait <= 3600):
        raise CheckError("The timeout and the wait must each be above 0 and at most 3600 seconds.")


async def _stop(replicas: list[LaunchedReplica]) -> None:
    await asyncio.gather(*(replica.stop() for replica in replicas))


def _session() -> aiohttp.ClientSession:
    """An HTTP session that keeps no cookie and reuses no connection.

    A balancer's cookie would bring affinity back, and aiohttp might retry a request on a reused connection.
    """
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
    )


def _tokens(identities: Identities, env: Mapping[str, str], given: str | None) -> tuple[str | None, str | None]:
    """The owner's and the stranger's tokens. The workflow's owner takes precedence over the `given` token."""
    tokens = []
    for role, variable in (("owner", identities.owner), ("stranger", identities.stranger)):
        if variable and not env.get(variable, "").strip():
            # What is not plainly a variable's name may be the token itself, put there by mistake.
            name = variable if re.fullmatch("[A-Z][A-Z_]*[0-9]?", variable) else "the variable"
            raise CheckError(f"Set {name} to a token: identities.{role} names an environment variable.")
        tokens.append(env[variable].strip() if variable else None)
    owner, stranger = tokens
    if not owner and given:
        owner = given.strip() or None
    if stranger and stranger == owner:
        raise CheckError("The owner and the stranger have the same token. Give each a different user's.")
    return owner, stranger


def _replicas_at_urls(setup: Setup, *tokens: str | None) -> list[Replica]:
    """The replicas at the user's URLs. This also checks that the tokens and headers can be sent."""
    try:
        for token in tokens:
            Address("http://127.0.0.1", auth=token, headers=setup.headers)
        urls = list(dict.fromkeys(Address(url).url for url in setup.urls))
    except ValueError as error:
        raise CheckError(str(error)) from None
    if len(urls) > len(string.ascii_uppercase):
        raise CheckError("Give at most 26 replicas.")
    return [Replica(name, url) for name, url in zip(string.ascii_uppercase, urls, strict=False)]


def _secrets(setup: Setup, replicas: list[Replica], workflow: Workflow | None, env: Mapping[str, str]) -> list[str]:
    """Whatever else the user sends that may be a credential."""
    values = [value.rpartition(" ")[2] for name, value in setup.headers.items() if name.lower() != "host"]
    values += [value for replica in replicas for value in replica.url.query.values()]
    if workflow:
        values += [env[name] for name in workflow.variables]
    return [value for value in values if len(value) >= _SHORTEST_SECRET]
