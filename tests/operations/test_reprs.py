"""An error reporter logs the variables of each frame, and nearly every frame of the engine has the round."""

from nonstick import Context


async def test_a_round_shows_no_value(pair):
    @pair.tool(once=True)
    async def pay(card: str, ctx: Context) -> str:
        await ctx.step("charge", lambda: len(card))
        return f"{ctx._round!r} {ctx._round.replay!r}"

    assert (await pair.a.call("pay", {"card": "4242"})).text == "<Round of 'pay'> <Replay of 1 steps>"
