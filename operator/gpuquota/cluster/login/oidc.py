"""The kubeconfig's `oidc` auth-provider: using its ID token, and refreshing it as client-go does."""

import base64
import os
import ssl
import time
from pathlib import Path
from urllib.parse import quote_plus

import aiohttp
import msgspec

from gpuquota.cluster.login.kubeconfig import AuthProvider, save_auth_provider
from gpuquota.cluster.login.proxies import proxy_for
from gpuquota.model.errors import GpuquotaError, InputError

_EARLY = 10.0  # seconds before its expiry at which a token is replaced
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class _TokenClaims(msgspec.Struct):
    exp: float = 0.0


class _Discovery(msgspec.Struct):
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str | None = None
    refresh_token: str | None = None


async def oidc_token(provider: AuthProvider, kubeconfig: Path, user: str) -> tuple[str, float]:
    """The ID token, and the time until which it can be used."""
    if provider.name != "oidc":
        raise InputError(f"kubectl has no auth-provider {provider.name!r}; use the provider's exec plugin")
    config = provider.config
    if missing := [key for key in ("idp-issuer-url", "client-id") if not config.get(key)]:
        raise InputError(f"its oidc auth-provider has no {missing[0]}")
    if (token := config.get("id-token")) and time.time() < _good_until(token):
        return token, _good_until(token)
    if not config.get("refresh-token"):
        raise GpuquotaError("the kubeconfig has no valid id-token and no refresh-token. Log in again.")
    # A refresh token often works only once, so a new one that cannot be saved would log kubectl out.
    if not kubeconfig.is_file() or not os.access(kubeconfig, os.W_OK):
        raise GpuquotaError(
            f"the id-token has expired, and a new one cannot be saved. Make {kubeconfig} writable."
        )
    changes = await _refresh(config)
    try:
        save_auth_provider(kubeconfig, user, changes)
    except (OSError, LookupError, StopIteration):
        raise GpuquotaError(f"cannot save the new tokens in {kubeconfig}. Log in again.") from None
    return changes["id-token"], _good_until(changes["id-token"])


def _good_until(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        decoded = base64.urlsafe_b64decode(claims + "==")
        return msgspec.json.decode(decoded, type=_TokenClaims, strict=False).exp - _EARLY
    except ValueError:
        raise InputError("its id-token is not a JWT") from None


async def _refresh(config: dict[str, str]) -> dict[str, str]:
    """The entries of the config that change."""
    issuer = config["idp-issuer-url"]
    try:
        ca = base64.b64decode(config.get("idp-certificate-authority-data", "")).decode(errors="ignore")
        ca_file = None if ca else config.get("idp-certificate-authority")
        tls = ssl.create_default_context(cafile=ca_file or None, cadata=ca or None)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"its idp-certificate-authority cannot be loaded ({error})") from None
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls), timeout=_TIMEOUT
        ) as session:
            url = issuer.removesuffix("/") + "/.well-known/openid-configuration"
            async with session.get(url, proxy=proxy_for(url, os.environ), raise_for_status=True) as response:
                endpoint = msgspec.json.decode(await response.read(), type=_Discovery).token_endpoint
            tokens = await _exchange(session, endpoint, config)
        if tokens.id_token:
            return {
                "id-token": tokens.id_token,
                "refresh-token": tokens.refresh_token or config["refresh-token"],
            }
        cause = "its answer has no id_token. Log in again, with the scope openid"
    except aiohttp.ClientSSLError:
        cause = "its certificate is not trusted. Set idp-certificate-authority in the kubeconfig"
    except aiohttp.ClientResponseError as error:
        cause = f"it answered {error.status}. Log in again"
    except (aiohttp.ClientError, OSError, ValueError):
        cause = "it does not answer as an OpenID provider. Check idp-issuer-url, and that it is up"
    raise GpuquotaError(f"cannot refresh the id-token at {issuer}: {cause}.")


async def _exchange(session: aiohttp.ClientSession, endpoint: str, config: dict[str, str]) -> _Tokens:
    """Some providers want the client's name and secret in a header and some in the form, so both are tried."""
    name, secret = config["client-id"], config.get("client-secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}

    async def post(headers: dict[str, str], more: dict[str, str]) -> _Tokens:
        proxy = proxy_for(endpoint, os.environ)
        async with session.post(
            endpoint, data=form | more, headers=headers, proxy=proxy, raise_for_status=True
        ) as response:
            return msgspec.json.decode(await response.read(), type=_Tokens)

    try:
        return await post(
            {"Authorization": aiohttp.encode_basic_auth(quote_plus(name), quote_plus(secret))}, {}
        )
    except aiohttp.ClientResponseError:
        return await post({}, {"client_id": name} | ({"client_secret": secret} if secret else {}))
