"""The methods and notifications that more than one program treats as a group."""

# Each list, and the member of a result that holds its items.
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
CACHEABLE = {"server/discover", *LISTS, "resources/read"}

# The requests that may ask questions, and the params that a later round adds to them.
ASKING = ("tools/call", "prompts/get", "resources/read")
ROUND_PARAMS = ("inputResponses", "requestState")

LIST_KINDS = ("tools", "prompts", "resources")
LIST_CHANGES = {f"notifications/{kind}/list_changed": kind for kind in LIST_KINDS}
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
UPDATED = "notifications/resources/updated"
CHANGES = {UPDATED, *LIST_CHANGES}
