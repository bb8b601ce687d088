"""Users' tokens: whose they are, that they are good when given, and that a refresh token is spent once."""

from .reading import had_trouble, is_refused


def tokens_are_the_callers_own(order):
    for token in order.by_type["token"]:
        if token["value"].partition("/")[0].replace("-", " ") != f"token of {token['caller']}":
            yield token["n"], f"a call by {token['caller']} was given the {token['value']}"


def tokens_have_not_expired(order):
    expiries = {each["token"]: each["at"] + each["life"] for each in order.by_type["issued"]}
    for token in order.by_type["token"]:
        if token["at"] > expiries.get(token["value"], token["at"]) + 0.001:
            yield token["n"], f"the {token['value']} had expired when it was given"


def refresh_tokens_are_spent_once(order):
    """One is sent again only if the answer was lost, or a replica that sent it may have lost its lease."""
    answers, last = {each["request"]: each for each in order.by_type["refreshed"]}, {}
    for again in order.by_type["refresh"]:
        first, last[again["token"]] = last.get(again["token"]), again
        if first is None:
            continue
        answer = answers.get(first["n"])
        if answer and answer["answer"] == "none" and answer["n"] < again["n"]:
            continue
        senders = {each["replica"] for each in order.by_type["refresh"] if each["token"] == again["token"]}
        if not any(had_trouble(order, replica, first["at"], again["n"]) for replica in senders):
            yield again["n"], "a refresh token was sent a second time, and nothing had gone wrong"


def callers_are_told_why_there_is_none(order):
    """In any tool. A refusal is what sends a user to connect again, and a failure never does."""
    for told in order.by_type["no token"]:
        asked = order.records[told["request"]]
        answers = [each for each in order.by_type["refreshed"] if each["caller"] == asked["caller"]]
        if told["reason"] == "not_connected" and asked["connected"] and not is_refused(order, asked, told["n"]):
            yield told["n"], "a user is sent to connect again, and the issuer has refused nothing"
        if told["reason"] == "provider_unavailable" and all(each["answer"] != "none" for each in answers):
            yield told["n"], "the issuer is said to be down, and it has answered every request"


CHECKS = {
    "once": (refresh_tokens_are_spent_once,),
    "consent": (tokens_are_the_callers_own,),
    "truth": (tokens_have_not_expired, callers_are_told_why_there_is_none),
}
