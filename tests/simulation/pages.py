"""A visit to the real page behind a confirmation link. What stands in is the browser, the sign-in and the HTML."""

from types import SimpleNamespace
from unittest.mock import patch

from nonstick._confirming import page
from nonstick._pages.rendering import PageError
from nonstick._protocol.errors import INVALID_PARAMS, ProtocolError


def without_urls():
    return patch.object(page, "own_url", lambda _: "/")


class _Site:
    def __init__(self, runtime):
        self.runtime = runtime

    def render(self, browser, template, **shown):
        return shown

    def message(self, browser, title, advice, *, status, visitor):
        raise PageError(status, title, advice)


async def visit(runtime, request):
    """Gives the question that the page shows. An answer is posted first, and is refused unless the page shows it."""
    *_, operation, link = request.params["link"].split("/")
    answer, show = request.params.get("answer"), page.ConfirmationPage(_Site(runtime))

    async def form():
        return {"answer": answer}

    def browser(method):
        sent = SimpleNamespace(method=method, path_params={"operation": operation, "link": link})
        return SimpleNamespace(request=sent, form=form, base_url="")

    try:
        if answer:
            await show(browser("POST"), request.caller)
        shown = await show(browser("GET"), request.caller)
    except PageError as error:
        raise ProtocolError(INVALID_PARAMS, error.title) from None
    if answer and shown.get("verdict") != answer:
        raise ProtocolError(INVALID_PARAMS, "The page shows another answer")
    return {"resultType": "page", "question": shown.get("question")}
