import hmac
import json

from httpx2 import ASGITransport, AsyncClient

from .. import providers, settings
from ..app import app
from ..database import Product, Session

KETTLE = {"reference": "kitchen", "sku": "kettle"}
OVEN = {"reference": "bakery", "sku": "oven"}


def agree(question: object) -> bool:
    return True


async def send_packed(order_id: int, secret: str = settings.WEBHOOK_SECRET, **fields: object) -> int:
    """Call the webhook as the warehouse does, and give the HTTP status."""
    body = json.dumps({"order_id": order_id, "grams": 1200, **fields}).encode()
    headers = {"Content-Type": "application/json", "X-Signature": hmac.digest(secret.encode(), body, "sha256").hex()}
    async with AsyncClient(transport=ASGITransport(app), base_url="http://localhost") as http:
        return (await http.post("/webhooks/packed", content=body, headers=headers)).status_code


def entries() -> list[str]:
    return [kind for _, kind, _ in providers.books()]


async def stock(sku: str) -> int:
    async with Session() as session:
        return (await session.get_one(Product, sku)).stock
