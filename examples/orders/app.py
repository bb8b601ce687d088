"""The web app: the warehouse's webhook, and the MCP server at /mcp. Run it with `uvicorn examples.orders.app:app`."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request

from . import database, settings
from .tools import Packed, server


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # A server that has started goes on with unfinished orders at once, so the database comes first.
    async with database.connect(settings.DATABASE_URL), server:
        yield


app = FastAPI(title="Orders", lifespan=lifespan)


async def check_signature(request: Request, x_signature: Annotated[str, Header()] = "") -> None:
    expected = hmac.digest(settings.WEBHOOK_SECRET.encode(), await request.body(), "sha256").hex()
    if not hmac.compare_digest(x_signature.encode(), expected.encode()):
        raise HTTPException(401, "X-Signature must be the body's HMAC-SHA256, in hex.")


@app.post("/webhooks/packed", status_code=204, dependencies=[Depends(check_signature)])
async def order_packed(packed: Packed) -> None:
    async with database.Session() as session:
        if await session.get(database.Order, packed.order_id) is None:
            raise HTTPException(404, "There is no such order.")  # or the signal would be kept for a future one
    await server.signal(f"packed:{packed.order_id}", packed)


app.mount("/", server)
