"""The credentials that the official suite's auth/* scenarios call for."""

import aiohttp

from nonstick._oauth.authorization_code import OAuth
from nonstick._oauth.enterprise import EnterpriseAuth
from nonstick._oauth.unattended import ClientCredentials


async def browse(url):
    async with aiohttp.ClientSession() as session:
        await session.get(url)


def credentials_for(scenario: str, context: dict):
    client_id, secret = context.get("client_id"), context.get("client_secret")
    if scenario.startswith("auth/client-credentials"):
        return ClientCredentials(client_id, secret, private_key=context.get("private_key_pem"))
    if scenario == "auth/enterprise-managed-authorization":
        return EnterpriseAuth(
            client_id,
            secret,
            id_token=context["idp_id_token"],
            idp=context["idp_issuer"],
            idp_client_id=context["idp_client_id"],
        )
    # Nothing is hosted there. This scenario only compares the URL, whereas another would try to fetch it.
    document = "https://conformance-test.local/client-metadata.json" if scenario == "auth/basic-cimd" else None
    return OAuth(client_id, client_secret=secret, metadata_url=document, browser=browse)
