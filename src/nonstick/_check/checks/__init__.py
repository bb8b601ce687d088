"""The checks, one file for each heading of the report.

To add a check, write an async function in the file of its group, and register it with that file's `checks`:

    @checks.add("lists-tools", "Every replica lists its tools", "Serve tools/list on every replica.")
    async def lists_tools(ctx: CheckContext) -> None:
        for replica in ctx.replicas:
            reply = await owner_client(ctx).send(replica, Message("tools/list", {}))
            if not reply.ok:
                raise Failed(f"{replica.name} answered {reply.quoted}.")
        ctx.add_evidence("Every replica answered.")

It passes by returning, and warns with `ctx.warn`. It raises `Failed` for a fault of the server, and `NotRun` when it
cannot tell. `CheckGroup.add` in group.py explains the options. A check that calls tools does so through a
`WorkflowRun`, and belongs in a group that needs `WORKFLOW_CHECK`.

Checks run in the order of their definitions, so put one after those that it needs. The command, the reports and
baselines find it by themselves. Its id is public: add it to tests/public.txt and to the docs' table of checks.

For a new group, add a file with `checks = CheckGroup("Heading")`, and list the module in `_GROUPS` in ../runner.py.
conformance.py is not a group: it runs the official suite.
"""
