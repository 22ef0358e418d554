"""The config's `[server]` table."""

import os
from collections.abc import Mapping
from ipaddress import ip_address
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
from phase_memory.server.errors import as_invalid_input

Name = Annotated[str, Field(min_length=1)]
Token = Annotated[str, Field(min_length=16, pattern="^[!-~]+$")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Grant(_Table):
    """Whose memory a credential reaches, and under which policy context."""

    tenant: Name | None = None
    any_tenant: bool = False
    policy: dict[str, Any] = {}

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
    token: Token = Field(repr=False)
    actor: Name


class Oidc(Grant):
    issuer: Name
    audience: Name
    actor_claim: Name = "sub"
    actor_prefix: str = "oidc:"
    """Keeps a name that the issuer chose from matching a rule for one of our own actors."""
    tenant_claim: Name | None = None
    scope: Name | None = None
    token_types: list[Name] = ["at+jwt"]
    ca_file: Path | None = None

    def _scopes(self) -> dict[str, Any]:
        return {"tenant_claim": self.tenant_claim, **super()._scopes()}


class Proxy(Grant):
    header: Annotated[str, Field(pattern="^[A-Za-z0-9-]+$")]
    addresses: Annotated[list[IPvAnyNetwork], Field(min_length=1)]
    actor_prefix: str = "user:"


class Settings(_Table):
    host: Name = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8340
    allowed_hosts: list[Name] = []
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    max_request_bytes: PositiveInt = 16 << 20
    requests_per_minute: PositiveInt = 6000
    mcp_graph: Name = "memory"
    mcp_untrusted: bool = False
    metrics_token: Token | None = Field(default=None, repr=False)
    clients: list[Client] = []
    oidc: Oidc | None = None
    proxy: Proxy | None = None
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


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
