"""What an operator sees and does, also when another is faster."""

import asyncio

from nonstick import Context
from tests.console.desk import confirm, link, words
from tests.harness.processes import eventually


async def test_empty_pages_say_what_would_be_there(desk):
    olga = await desk.browser("olga")
    for path, text in {
        "": "All clear",
        "/": "All clear",
        "/operations": "Plain calls leave none",
        "/operations?status=stalled&tool=x": "No operation matches",
        "/audit": "Server(audit=True)",
        "/audit?search=x": "No record matches",
        "/upstreams": "No upstreams",
    }.items():
        assert text in words(await olga.get(f"/console{path}"))


async def test_mistyped_addresses_get_a_page(desk):
    olga = await desk.browser("olga")
    for path, status in {
        "/operations?status=lost": 400,
        "/operations?status=stalled&tool=%00": 400,
        "/operations?status=stalled&tool=%ff": 200,
        "/operations?after=17": 400,
        "/operations?id=+": 200,
        "/operations/17": 400,
        f"/operations/{'0' * 32}": 404,
        "/audit?since=yesterday": 400,
        "/audit?since=0001-01-01T00:00&until=9999-12-31T23:59&search=%00%25": 200,
        "/audit?outcome=fine": 400,
        "/audit?before=17": 400,
        "/upstreams/accept": 409,
        "/nowhere": 404,
    }.items():
        assert (await olga.get(f"/console{path}")).status == status, path


async def test_a_doubt_is_resolved_and_that_is_audited(desk):
    _, path = await desk.call("nick", "pay", order="17")
    olga = await desk.browser("olga")
    first = await olga.get("/console")
    assert "1 thing needs a person" in words(first)
    page = await olga.get(link(first, "Look into it"))
    [operation] = await desk.operations.list()
    assert operation["steps"][0]["key"] in words(page)
    assert "Finding nothing under it proves nothing" in words(page)

    form = await olga.get(link(page, "It happened"))
    mistyped = await confirm(olga, form, value='{"receipt": ')
    assert (mistyped.status, "looks like JSON" in words(mistyped), '{"receipt":' in words(mistyped)) == (
        400,
        True,
        True,
    )
    done = await confirm(olga, mistyped, value="receipt-17")
    assert "You recorded that charge happened" in words(done)
    assert "olga recorded that charge happened" in words(done)
    assert "You recorded" not in words(await olga.get(path))

    result, _ = await desk.call("nick", "pay", order="17")
    assert (result.text, desk.effects["charge 17"]) == ("receipt-17", 1)
    assert "pay resolved olga" in words(await olga.get("/console/audit?search=OLG"))
    assert "No record matches" in words(await olga.get("/console/audit?search=olga&outcome=denied"))


async def test_the_slower_of_two_verdicts_changes_nothing(desk):
    _, path = await desk.call("nick", "pay", order="17")
    olga, omar = await desk.browser("olga"), await desk.browser("omar")
    hers = await olga.get(link(await olga.get(path), "It happened"))
    his = await omar.get(link(await omar.get(path), "It did not happen"))
    await confirm(olga, hers, value="receipt-17")
    late = await confirm(omar, his)
    assert (late.status, "olga resolved it" in words(late)) == (409, True)
    assert (await confirm(omar, his, seen="")).status == 400
    assert (await omar.post(f"{path}/resolve", his.hidden)).status == 400
    result, _ = await desk.call("nick", "pay", order="17")
    assert (result.text, desk.effects["charge 17"]) == ("receipt-17", 1)


async def test_of_approvers_who_act_at_once_one_decides(desk):
    await desk.call("nick", "refund", order="17")
    agents = {user: await desk.browser(user) for user in ("mona", "max", "olga", "omar")}
    forms = [await agent.get(link(await agent.get("/console"), "Approve")) for agent in agents.values()]
    pages = await asyncio.gather(*map(confirm, agents.values(), forms))
    assert sorted(page.status for page in pages) == [200, 409, 409, 409]
    [winner] = [user for user, page in zip(agents, pages, strict=True) if page.status == 200]
    for page in pages:
        assert page.status == 200 or f"{winner} approved it" in words(page)
    await eventually(lambda: desk.operations.list(status="done"))
    assert desk.effects == {"refund 17": 1}


async def test_an_old_page_does_not_approve_a_later_request(desk):
    await desk.call("nick", "refund", order="17", note="small")
    mona, olga = await desk.browser("mona"), await desk.browser("olga")
    old = await mona.get(link(await mona.get("/console"), "Approve"))
    assert "You rejected" in words(await confirm(olga, await olga.get(link(await olga.get("/console"), "Reject"))))

    async def asked_again():
        await desk.call("nick", "refund", order="17", note="small")
        return await desk.operations.list(approvals=True)

    await eventually(asked_again)
    late = await confirm(mona, old)
    assert (late.status, "olga rejected it" in words(late)) == (409, True)
    assert ((await desk.operations.counts())["approvals"], desk.effects) == (1, {})

    assert "You approved" in words(await confirm(olga, await olga.get(link(await olga.get("/console"), "Approve"))))
    assert "which may be on another request: olga approved it" in words(await confirm(mona, old))


async def test_a_double_click_counts_once_and_says_that_it_did(desk):
    await desk.call("nick", "refund", order="17")
    _, path = await desk.call("nick", "pay", order="17")
    olga = await desk.browser("olga")
    for start, label in (("/console", "Approve"), (path, "It did not happen")):
        form = await olga.get(link(await olga.get(start), label))
        first, second = await confirm(olga, form), await confirm(olga, form)
        assert (first.status, second.status, "What the first one did stands" in words(second)) == (200, 409, True)
    await eventually(lambda: desk.operations.list(status="done"))
    assert desk.effects == {"refund 17": 1, "charge 17": 1}


async def test_arguments_too_long_to_show_are_approved_only_knowingly(desk):
    await desk.call("nick", "refund", order="17", note="padding " * 5000 + "the end")
    mona = await desk.browser("mona")
    form = await mona.get(link(await mona.get("/console"), "Approve"))
    assert "I have not seen all its arguments" in words(form)
    assert "with these arguments alone" not in words(form)
    assert (await confirm(mona, form)).status == 400
    assert (await desk.operations.counts())["approvals"] == 1
    assert "You approved" in words(await confirm(mona, form, blind="on"))


async def test_stalled_operations_are_resumed_or_abandoned(desk):
    paths = [(await desk.call("nick", "ship", order=order))[1] for order in "abc"]
    olga = await desk.browser("olga")
    assert "3 things need a person" in words(await olga.get("/console"))
    desk.mended.append(True)
    for path, label, fields in zip(paths, ("Resume", "Abandon", "Abandon"), ({}, {"undo": "on"}, {}), strict=True):
        page = await olga.get(path)
        assert "The handler raised an unexpected error" in words(page)
        assert (await confirm(olga, await olga.get(link(page, label)), **fields)).status == 200

    async def ended():
        return [each["status"] for each in await desk.operations.list()] == ["done", "abandoned", "abandoned"]

    await eventually(ended)
    assert desk.effects == dict.fromkeys(["reserve a", "reserve b", "reserve c", "send a", "release b"], 1)
    assert "olga resumed it" in words(await olga.get(paths[0]))
    undone = words(await olga.get(paths[1]))
    assert ("olga abandoned it" in undone, "Began to undo reserve" in undone) == (True, True)
    assert (await olga.get(f"{paths[0]}/abandon")).status == 409


async def test_an_approval_shows_all_its_arguments_as_text(desk):
    note = "<script>x</script>" + "long " * 1000 + "the\u202eend\u200b"
    _, path = await desk.call("nick", "refund", order="<b>17", note=note)
    olga = await desk.browser("olga")
    first = await olga.get("/console")
    for page in (first, await olga.get(path), await olga.get(link(first, "Approve"))):
        assert note.replace("\u202e", "U+202E").replace("\u200b", "U+200B") in words(page)
        assert not any(raw in page.text for raw in ("<script", "<b>", "\u202e", "\u200b"))


async def test_many_steps_do_not_bury_the_buttons(desk):
    async def mail(n):
        return n

    async def mail_all(ctx: Context) -> str:
        for n in range(25):
            await ctx.step("mail", mail, n)
        raise KeyError

    for server in desk.servers:
        server.tool(once=True)(mail_all)
    _, path = await desk.call("nick", "mail_all")
    olga = await desk.browser("olga")
    assert "mail#10 and 15 more" in words(await olga.get("/console"))
    page = words(await olga.get(path))
    assert "15 earlier, in the timeline mail#16 done" in page
    assert "Finished mail#15" in page


async def test_a_long_list_has_pages(desk):
    desk.mended.append(True)
    desk.provider.user = "nick"
    wire = desk.wire((await desk.host().sign_in()).tokens)
    await asyncio.gather(*(wire.call("ship", {"order": str(n)}) for n in range(53)))
    olga = await desk.browser("olga")
    first = await olga.get("/console/operations?status=done")
    second = await olga.get(link(first, "Older operations"))
    assert [page.text.count("<code>ship</code>") for page in (first, second)] == [50, 3]


async def test_a_full_last_page_leads_to_no_empty_one(desk, monkeypatch):
    monkeypatch.setattr("nonstick._console.views._PAGE", 2)
    paths = [(await desk.call("nick", "refund", order=order))[1] for order in "ab"]
    mona, olga = await desk.browser("mona"), await desk.browser("olga")
    assert "Newer approvals" not in words(await mona.get("/console"))
    assert "Older operations" not in words(await olga.get("/console/operations"))
    ids = [path.rpartition("/")[2] for path in paths]
    assert "Refund a?" in words(await mona.follow(await mona.get(f"/console?after={ids[1]}")))
    for id in ids:
        await desk.operations.reject(id)
    audit = words(await olga.get("/console/audit"))
    assert (audit.count("refund rejected"), "Older records" in audit) == (2, False)
