"""The config's `[server]` table."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    PositiveInt,
    ValidationError,
    model_validator,
)

from phase_memory.config.file import expand_variables, load_config
from phase_memory.model.errors import ConfigError
from phase_memory.policy.context import read_policy
from phase_memory.ports.endpoint import is_loopback
from phase_memory.server.errors import as_invalid_input

Name = Annotated[str, Field(min_length=1)]
Token = Annotated[str, Field(min_length=16, pattern="^[!-~]+$")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Grant(_Table):
    """Whose memory a credential reaches, and under which policy context."""

    tenant: Name | None = None
    """The caller reads this tenant's memories and the shared ones, and changes only this
    tenant's."""
    any_tenant: bool = False
    """Lets the caller name a tenant in each request's `policy_context`, and set any key that
    `[policy]` does not state. Give either this or `tenant`."""
    policy: dict[str, Any] = {}
    """A policy context that holds, with its defaults, for every request. With `any_tenant`, it also
    rules out `all_tenants` and `raw`."""

    def _scopes(self) -> dict[str, Any]:
        return {"tenant": self.tenant, "any_tenant = true": self.any_tenant}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, self._scopes().values())) != 1:
            raise ValueError(f"needs exactly one of: {', '.join(self._scopes())}")
        if read_policy(self.policy, "policy").keys() & {"tenant", "all_tenants"}:
            raise ValueError("its policy cannot name tenants; use tenant or any_tenant beside it")
        return self


class Client(Grant):
    """A client with a bearer token. To change a token, list both for a while."""

    token: Token = Field(repr=False)
    """At least 16 characters. Write it as `"${NAME}"`."""
    actor: Name
    """The name by which the gateway and the log know this client."""


class Oidc(Grant):
    """Accepts the access tokens of an OpenID Connect issuer.

    A token must be signed with one of the issuer's keys, and must have a `sub` and an `exp`. The
    server fetches the keys at start-up. It refreshes them every five minutes, or after 30 seconds
    if a token names a new one.
    """

    issuer: Name
    """The issuer's URL, which must be the token's `iss`."""
    audience: Name
    """The `aud` that a token must have."""
    actor_claim: Name = "sub"
    """The claim that names the actor. Choose one that users cannot edit."""
    actor_prefix: str = "oidc:"
    """Goes before that name, so that it cannot match a rule for one of your own actors."""
    tenant_claim: Name | None = None
    """The claim that names the tenant, in place of `tenant` or `any_tenant`."""
    scope: Name | None = None
    """A scope that the token must have."""
    token_types: list[Name] = ["at+jwt"]
    """The accepted values of the header `typ`. Many issuers need `["JWT"]`."""
    ca_file: Path | None = None
    """The certificate of a private authority that signed the issuer's."""

    def _scopes(self) -> dict[str, Any]:
        return {"tenant_claim": self.tenant_claim, **super()._scopes()}


class Proxy(Grant):
    """Trusts the user's name in a header that a sign-in proxy sets.

    If a request also has a bearer token, the token decides.
    """

    header: Annotated[str, Field(pattern="^[A-Za-z0-9-]+$")]
    """The header that has the user's name, such as `X-Forwarded-User`."""
    addresses: Annotated[list[IPvAnyNetwork], Field(min_length=1)]
    """The proxy's addresses or networks. Anything that connects from there can be any user."""
    actor_prefix: str = "user:"
    """Goes before the user's name to make the actor."""


class Settings(_Table):
    """The settings of `phase-memory serve`. Only that command reads the variables in this table, so
    the other commands work without the tokens in their environment."""

    host: Name = "127.0.0.1"
    """The address to listen on. Beyond loopback, the server needs credentials."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8340
    """The port to listen on. 0 takes a free one."""
    allowed_hosts: list[Name] = []
    """The names under which the server is reached, beside `localhost` and IP addresses."""
    tls_cert_file: Path | None = None
    """A certificate in PEM, to serve HTTPS without a proxy."""
    tls_key_file: Path | None = None
    """That certificate's key, if it is in a file of its own."""
    max_request_bytes: PositiveInt = 16 << 20
    """The size of the largest request body."""
    requests_per_minute: PositiveInt = 6000
    """The limit for each actor and tenant, in each process."""
    mcp_graph: Name = "memory"
    """The stored graph behind `/mcp`."""
    mcp_untrusted: bool = False
    """Whether every write through `/mcp` counts as untrusted."""
    metrics_token: Token | None = Field(default=None, repr=False)
    """A token that is good only for `/metrics`, as the actor `server:metrics`."""
    clients: list[Client] = []
    """The `[[server.clients]]` tables."""
    oidc: Oidc | None = None
    """The `[server.oidc]` table."""
    proxy: Proxy | None = None
    """The `[server.proxy]` table."""
    folder: Path = Field(default=Path(), exclude=True)
    """Where relative paths start."""

    @property
    def has_credentials(self) -> bool:
        return bool(self.clients or self.oidc or self.proxy)

    @model_validator(mode="after")
    def _check(self) -> Self:
        tokens = [self.metrics_token, *(client.token for client in self.clients)]
        if len(set(tokens)) < len(tokens):
            raise ValueError("two clients have the same token; give each its own")
        if self.tls_key_file and not self.tls_cert_file:
            raise ValueError("tls_key_file needs tls_cert_file")
        if not self.has_credentials and not is_loopback(self.host):
            raise ValueError(
                f"has no credentials, so it cannot listen on {self.host}; add [[server.clients]], "
                "[server.oidc] or [server.proxy], or listen on 127.0.0.1"
            )
        return self


def read_settings(config: str | os.PathLike[str], **overrides: Any) -> Settings:
    """The `[server]` table of a config file. An override that is None is left out."""
    loaded = load_config(config)
    given: Mapping[str, Any] = {k: v for k, v in overrides.items() if v is not None}
    try:
        table = {**expand_variables(loaded.server), **given, "folder": loaded.path.parent}
        return Settings.model_validate(table)
    except ValidationError as error:
        raise ConfigError(f"{config}: {as_invalid_input(error, '[server]')}") from None
    except ConfigError as error:
        raise ConfigError(f"{config}: {error}") from None
