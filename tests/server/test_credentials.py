import time
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from phase_memory import ConfigError, Runtime
from phase_memory.server import create_app, read_settings
from service import Issuer, Service, bearer, clients, events, in_thread, refusal, workspace
from support import node

ALLOW = '"oidc:*" = ["*"]\n"user:*" = ["*"]'
PROXY = '[server.proxy]\nheader = "X-Forwarded-User"\naddresses = ["{}"]\ntenant = "acme"\n'
UNAUTHORIZED = (401, "unauthorized")


def recall(service, headers=None, **body):
    return service.post("/v1/activate", json={"nodes": [], **body}, headers=headers)


def who(service, headers=None):
    answer = recall(service, headers)
    assert answer.status_code == 200, answer.text
    event = events(service.folder)[-1]
    return event["actor"], event["policy_decision"]["context"]["tenant"]


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def service(tmp_path_factory, issuer):
    zones = 'tenant = "acme"\npolicy = { trust_zone = ["local", "team"] }'
    tables = clients({"agent:acme": 'tenant = "acme"', "agent:team": zones})
    tables += issuer.table() + PROXY.format("127.0.0.1/32")
    with in_thread(workspace(tmp_path_factory.mktemp("who"), tables, ALLOW)) as service:
        yield service


def test_the_credential_decides_the_actor_and_the_tenant(service, issuer):
    assert who(service, bearer("agent:acme")) == ("agent:acme", "acme")
    assert who(service, issuer.bearer(org="globex")) == ("oidc:dana", "globex")
    assert who(service, {"X-Forwarded-User": "zoë".encode()}) == ("user:zoë", "acme")


def test_there_is_no_link_beside_other_credentials(service):
    assert service.app.state.link is None
    assert service.get("/login?token=").status_code == 404


def test_a_wrong_token_is_refused_even_beside_a_proxys_header(service):
    answer = recall(service, bearer("nobody") | {"X-Forwarded-User": "dana"})
    assert refusal(answer) == UNAUTHORIZED
    assert answer.headers["WWW-Authenticate"] == 'Bearer error="invalid_token"'


def test_a_tenants_credential_reaches_only_the_zones_of_its_policy(service):
    asked = {
        "nodes": [node("a", trust_zone="team")],
        "policy_context": {"trust_zone": ["local", "team"]},
    }
    assert service.data("agent:acme", "activate", **asked)["allowed"] == 0
    assert service.data("agent:team", "activate", **asked)["allowed"] == 1


@pytest.mark.parametrize(
    "change",
    [
        {"exp": time.time() - 600},
        {"exp": None},
        {"nbf": time.time() + 86400},
        {"aud": "another"},
        {"iss": "https://another.example"},
        {"sub": None},
        {"sub": ""},
        {"org": None},
        {"org": ""},
        {"org": ["acme", "globex"]},
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"key": "k" * 32, "algorithm": "HS256"},
        {"algorithm": "none"},
        {"header": {"typ": "JWT"}},
        {"header": {"kid": "unknown"}},
    ],
    ids=lambda change: "-".join(change),
)
def test_a_token_that_is_wrong_in_one_way_is_refused(service, issuer, change):
    assert refusal(recall(service, issuer.bearer(**change))) == UNAUTHORIZED


def test_a_token_cannot_say_where_its_key_is(service, issuer):
    with Issuer() as other:
        forged = issuer.bearer(other.keys["first"], header={"jku": f"{other.url}/keys"})
        assert refusal(recall(service, forged)) == UNAUTHORIZED
        assert not other.seen


def test_claims_scopes_and_types_can_be_configured(tmp_path, issuer):
    options = 'any_tenant = true\nactor_claim = "email"\nscope = "memory"\ntoken_types = ["JWT"]'
    with in_thread(workspace(tmp_path, issuer.table(options), ALLOW)) as service:
        good = {"header": {"typ": "JWT"}, "email": "dana@example.com", "scope": "openid memory"}
        assert who(service, issuer.bearer(**good)) == ("oidc:dana@example.com", None)
        narrow = issuer.bearer(**good | {"scope": "memory:other"})
        assert refusal(recall(service, narrow)) == (403, "insufficient_scope")
        assert refusal(recall(service, issuer.bearer(**good, email_verified=False))) == UNAUTHORIZED


def test_the_issuers_keys_are_followed_as_they_rotate(tmp_path, monkeypatch):
    def wait(seconds):
        later = SimpleNamespace(monotonic=lambda: time.monotonic() + seconds)
        for module in ("jwks_client", "jwk_set_cache", "api_jwk"):
            monkeypatch.setattr(f"jwt.{module}.time", later, raising=False)

    with Issuer() as issuer, in_thread(workspace(tmp_path, issuer.table(), ALLOW)) as service:
        old = issuer.bearer()
        assert who(service, old) == ("oidc:dana", "acme")
        issuer.keys["second"] = ec.generate_private_key(ec.SECP256R1())
        new, asked = (
            issuer.bearer(issuer.keys["second"], header={"kid": "second"}),
            len(issuer.seen),
        )
        assert refusal(recall(service, new)) == UNAUTHORIZED
        assert len(issuer.seen) == asked  # or anyone could have us flood the issuer
        wait(31)
        assert who(service, new) == who(service, old)
        del issuer.keys["first"]
        wait(400)
        assert refusal(recall(service, old)) == UNAUTHORIZED
        assert who(service, new) == ("oidc:dana", "acme")


def test_an_issuer_that_is_down_is_no_fault_of_the_token(tmp_path):
    with Issuer() as issuer, in_thread(workspace(tmp_path, issuer.table(), ALLOW)) as service:
        answer, issuer.answer = issuer.answer, lambda _: b"HTTP/1.0 503 X\r\n\r\n"
        issuer.hangs_up = True
        assert refusal(recall(service, issuer.bearer())) == (503, "issuer_failed")
        issuer.answer = answer
        assert who(service, issuer.bearer()) == ("oidc:dana", "acme")


@pytest.mark.parametrize(
    ("stated", "message"),
    [({"issuer": "https://another.example"}, "calls itself"), ({"jwks_uri": "keys"}, "https://")],
)
def test_an_issuer_that_cannot_be_believed_stops_start_up(tmp_path, stated, message):
    with Issuer() as issuer, pytest.raises(ConfigError, match=message):
        issuer.configuration |= stated
        create_app(Runtime(), read_settings(workspace(tmp_path, issuer.table())))


def test_a_proxys_header_counts_once_and_only_from_its_address(service, tmp_path):
    twice = [("X-Forwarded-User", "dana"), ("X-Forwarded-User", "root")]
    assert refusal(recall(service, twice)) == (400, "invalid_input")
    assert refusal(recall(service, {"X-Forwarded-User": ""})) == UNAUTHORIZED
    with in_thread(workspace(tmp_path, PROXY.format("127.0.0.2"), ALLOW)) as elsewhere:
        claimed = {"X-Forwarded-User": "dana", "X-Forwarded-For": "127.0.0.2"}
        assert refusal(recall(elsewhere, claimed)) == UNAUTHORIZED


def test_the_link_signs_in_one_browser(tmp_path):
    with in_thread(workspace(tmp_path, ""), "ops") as first, Service(first.url) as second:
        link = first.app.state.link.path
        assert refusal(recall(first)) == refusal(first.get(link[:-1])) == UNAUTHORIZED
        answer = first.get(link)
        assert (answer.status_code, answer.headers["Location"]) == (303, "/")
        assert "HttpOnly" in answer.headers["Set-Cookie"]
        assert who(first) == ("ops", None)
        assert first.get(link).status_code == 303
        assert refusal(second.get(link)) == refusal(recall(second)) == UNAUTHORIZED


TOKEN = "zq7" * 8
CLIENT = f'[[server.clients]]\ntoken = "{TOKEN}"\nactor = "a"\n'


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ('[server]\nhost = "0.0.0.0"', "has no credentials, so it cannot listen on 0.0.0.0"),
        (CLIENT, "'clients.0': needs exactly one of: tenant, any_tenant"),
        (CLIENT + 'tenant = "a"\nany_tenant = true', "needs exactly one of"),
        (CLIENT + 'tenent = "a"', "'clients.0.tenent': is not known"),
        (CLIENT + 'tenant = "a"\npolicy.all_tenants = true', "cannot name tenants"),
        (CLIENT + 'tenant = "a"\npolicy.denied_label = "x"', "did you mean 'denied_labels'"),
        ((CLIENT + 'tenant = "a"\n') * 2, "the same token"),
        (CLIENT.replace(TOKEN, "zq7") + 'tenant = "a"', "at least 16 characters"),
        (CLIENT.replace(TOKEN, "${UNSET_TOKEN}") + 'tenant = "a"', "UNSET_TOKEN. is unset"),
        (PROXY.format("localhost"), "'proxy.addresses.0'"),
        ('[server.oidc]\nissuer = "x"\naudience = "a"', "exactly one of: tenant_claim"),
        ('[server.oidc]\nissuer = "x"\naudience = "a"\ntenant = "a"', "must start with https"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_doubtful_table_stops_the_service_and_nothing_else(tmp_path, tables, message):
    config = workspace(tmp_path, tables)
    with Runtime.from_config(config) as runtime, pytest.raises(ConfigError, match=message) as error:
        create_app(runtime, read_settings(config))
    assert "zq7" not in str(error.value)
