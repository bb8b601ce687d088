"""A protected endpoint that can be made to say anything, and the least that a client does with credentials."""

import aiohttp

from tests.harness.identity import Site

METADATA = "/.well-known/oauth-protected-resource/mcp"


class Guarded(Site):
    def __init__(self, provider, host="127.0.0.1"):
        super().__init__(host)
        self.provider = provider
        self.mcp = f"{self.url}/mcp"
        self.hint = self.url + METADATA
        self.metadata = {"resource": self.mcp, "authorization_servers": [provider.issuer]}
        self.routes = {METADATA: lambda _: self.metadata, "/mcp": self._serve}

    def _serve(self, request):
        claims = self.provider.active.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        needed = request.fields["scope"]
        challenge = f'Bearer scope="{needed}"' + (f', resource_metadata="{self.hint}"' if self.hint else "")
        if not claims or claims["aud"] != self.mcp:
            return 401, {}, {"WWW-Authenticate": challenge}
        if not set(needed.split()) <= set(claims["scope"].split()):
            return 403, {}, {"WWW-Authenticate": f'{challenge}, error="insufficient_scope"'}
        return claims

    async def call(self, credentials, scope=""):
        """The claims that the endpoint saw, or its last status."""
        async with aiohttp.ClientSession() as session:
            for _ in range(4):
                sent = await credentials.headers(self.mcp)
                async with session.post(self.mcp, json={"scope": scope}, headers=sent) as reply:
                    if reply.status == 200:
                        return await reply.json()
                if not await credentials.challenged(self.mcp, reply.status, reply.headers["WWW-Authenticate"], sent):
                    break
        return reply.status
