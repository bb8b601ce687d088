"""Search over 10,000 typed tools, whose schemas are made when they are first listed."""

from nonstick import Server
from nonstick.extensions import CodeMode

server = Server("large")
server.middleware(CodeMode())


async def forecast(city: str, days: int = 3, units: list[str] | None = None) -> dict[str, int]:
    """Get the weather forecast for a city."""
    return {}


for number in range(10_000):
    server.tool(forecast, name=f"forecast_{number}")
