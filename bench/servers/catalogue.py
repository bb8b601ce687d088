"""The typed tools that every Python server registers. typescript.cjs has the same ones."""

import os

from pydantic import BaseModel


class Quote(BaseModel):
    customer: str
    total: int
    note: str


def _tool(fee):
    async def quote(customer: str, cents: list[int], note: str = "", express: bool = False) -> Quote:
        return Quote(customer=customer, total=sum(cents) + fee * (2 if express else 1), note=note)

    quote.__name__ = quote.__qualname__ = f"quote_{fee}"
    quote.__doc__ = f"Price a customer's order, with a delivery fee of {fee} cents."
    return quote


TOOLS = [_tool(fee) for fee in range(int(os.environ["BENCH_TOOLS"]))]
