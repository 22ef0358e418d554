"""Bearer tokens from an OpenID Connect issuer, checked as in RFC 9068."""

import json
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jwt
import urllib3

from phase_memory.model.errors import ConfigError, PhaseMemoryError
from phase_memory.ports.endpoint import is_loopback
from phase_memory.server.errors import HttpError, invalid_token
from phase_memory.server.settings import Oidc

# With a symmetric one, anyone could sign with the issuer's public key.
_ALGORITHMS = [*(f"{f}{bits}" for f in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
_TIMEOUT_SECONDS = 10
_LEEWAY_SECONDS = 30


class IssuerError(PhaseMemoryError):
    code = "issuer_failed"


class Issuer:
    """Finds the issuer's keys at start-up. A token never says where they are."""

    def __init__(self, settings: Oidc, folder: Path) -> None:
        self._settings = settings
        self._types = {_media_type(each) for each in settings.token_types}
        ca_file = settings.ca_file and folder / settings.ca_file.expanduser()
        try:
            tls = ssl.create_default_context(cafile=ca_file)
        except OSError:
            raise ConfigError("[server.oidc] ca_file must be a readable PEM certificate") from None
        keys_url = _secure(_discover(settings.issuer, tls), "its jwks_uri")
        self._keys = jwt.PyJWKClient(keys_url, timeout=_TIMEOUT_SECONDS, ssl_context=tls)

    def identify(self, token: str) -> tuple[str, str | None]:
        """The actor, and the tenant if a claim names it. It may wait for the issuer."""
        settings, claims = self._settings, self._verify(token)
        if settings.scope and settings.scope not in _scopes(claims):
            challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}
            problem = f"the token lacks the scope {settings.scope!r}"
            raise HttpError(403, "insufficient_scope", problem, challenge)
        if settings.actor_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise invalid_token("the issuer has not verified the token's email")
        actor = settings.actor_prefix + _name(claims, settings.actor_claim)
        return actor, _name(claims, settings.tenant_claim) if settings.tenant_claim else None

    def _verify(self, token: str) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
            if _media_type(str(header.get("typ"))) not in self._types:
                raise invalid_token("the token's typ is not in token_types under [server.oidc]")
            return jwt.decode(
                token,
                self._key(header.get("kid", "")),
                algorithms=_ALGORITHMS,
                audience=self._settings.audience,
                issuer=self._settings.issuer,
                leeway=_LEEWAY_SECONDS,
                options={"require": ["exp", "iss", "aud", "sub"]},
            )
        except jwt.PyJWTError as error:
            raise invalid_token(f"the token is not valid ({type(error).__name__})") from None

    def _key(self, id: str) -> jwt.PyJWK:
        try:
            return self._keys.get_signing_key(id)
        except (jwt.PyJWKClientConnectionError, jwt.PyJWKSetError, OSError, ValueError) as error:
            raise IssuerError(f"the issuer's keys cannot be read ({error})") from None


def _discover(issuer: str, tls: ssl.SSLContext) -> str:
    url = _secure(issuer, "issuer").rstrip("/") + "/.well-known/openid-configuration"
    try:
        with urllib3.PoolManager(ssl_context=tls, retries=False, timeout=_TIMEOUT_SECONDS) as pool:
            found = json.loads(pool.request("GET", url).data)
        named, keys_url = found["issuer"], str(found["jwks_uri"])
    except (urllib3.exceptions.HTTPError, ValueError, LookupError, TypeError) as error:
        problem = f"{url} gave no OpenID configuration ({type(error).__name__})"
        raise ConfigError(f"[server.oidc]: {problem}; check issuer and ca_file") from None
    if named != issuer:
        raise ConfigError(f"[server.oidc]: the issuer calls itself {named!r}; write it just so")
    return keys_url


def _secure(url: str, name: str) -> str:
    """Whoever could change the keys on their way could be anyone."""
    address = urlsplit(url)
    is_local = address.scheme == "http" and is_loopback(address.hostname or "")
    if address.scheme != "https" and not is_local:
        raise ConfigError(f"[server.oidc]: {name} must start with https://")
    return url


def _media_type(typ: str) -> str:
    return typ.lower().removeprefix("application/")


def _scopes(claims: dict[str, Any]) -> list[Any]:
    stated = claims.get("scope", claims.get("scp"))  # Entra ID and Okta use the second
    return stated if isinstance(stated, list) else str(stated or "").split()


def _name(claims: dict[str, Any], claim: str) -> str:
    value = claims.get(claim)
    if type(value) not in (str, int) or value == "":
        raise invalid_token(f"the token needs one name in its claim {claim!r}")
    return str(value)
