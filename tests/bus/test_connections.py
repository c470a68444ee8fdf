import asyncio
import base64
import json
import time

import pytest
from aiohttp import web

from tests.support.processes import new_namespace
from tests.support.web import http_server
from toolbus import Agent, ConfigError, Runtime, ToolbusError
from toolbus.bus import open_bus
from toolbus.bus.kafka.security import Security
from toolbus.namespace import create_namespace
from toolbus.testing import ScriptedModel

NO_SASL = {"SASL_MECHANISM": "", "USERNAME": "", "PASSWORD": ""}


@pytest.fixture
def use(monkeypatch):
    return lambda env: [monkeypatch.setenv(*each) for each in env.items()]


async def completes_a_run(url):
    async with Runtime(
        [Agent("a", model=ScriptedModel("Hi."))], bus=url, namespace=new_namespace()
    ) as client:
        return (await client.run("a", "Go.")).output == "Hi."


def unsigned_token(user):
    parts = (
        {"alg": "none"},
        {"sub": user, "iat": int(time.time()), "exp": int(time.time()) + 3600},
    )
    return "".join(
        base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") + "." for p in parts
    )


@pytest.mark.kafka
@pytest.mark.parametrize("mechanism", ["plain", "SCRAM-SHA-256", "scram_sha_512"])
async def test_a_password(secured, use, mechanism):
    use(secured.env("root", SASL_MECHANISM=mechanism))

    assert await completes_a_run(secured.url)


@pytest.mark.kafka
async def test_mutual_tls(secured, use):
    use(
        secured.env(
            "",
            **NO_SASL,
            CERT_FILE=secured.folder / "user.crt",
            KEY_FILE=secured.folder / "user.key",
        )
    )

    assert await completes_a_run(secured.mutual_url)


@pytest.mark.kafka
async def test_oauth_by_client_credentials_or_from_a_file(secured, use, tmp_path):
    asked = []

    async def issue(request):
        asked.append(dict(await request.post()))
        if (
            request.headers["Authorization"]
            != f"Basic {base64.b64encode(b'root:root-password').decode()}"
        ):
            return web.Response(status=401)
        return web.json_response({"access_token": unsigned_token("root"), "expires_in": 3600})

    async with http_server(issue) as url:
        oauth = {"SASL_MECHANISM": "OAUTHBEARER", "OAUTH_TOKEN_URL": url, "OAUTH_SCOPE": "kafka"}
        use(secured.env("root", **oauth))
        assert await completes_a_run(secured.url)
        # One token serves all of the roles' connections, and one all of the client's.
        assert asked == [{"grant_type": "client_credentials", "scope": "kafka"}] * 2

        use(secured.env("stranger", **oauth))
        with pytest.raises(ToolbusError, match=r"gave no token \(HTTP 401\)"):
            await completes_a_run(secured.url)

    (tmp_path / "token").write_text(unsigned_token("root") + "\n")
    use(
        secured.env(
            "", **NO_SASL | {"SASL_MECHANISM": "OAUTHBEARER"}, OAUTH_TOKEN_FILE=tmp_path / "token"
        )
    )
    assert await completes_a_run(secured.url)


@pytest.mark.kafka
@pytest.mark.parametrize(
    ("listener", "changes", "cause"),
    [
        ("url", {"PASSWORD": "wrong-password"}, "refused the credentials"),
        (
            "url",
            {"PASSWORD": "wrong-password", "SASL_MECHANISM": "PLAIN"},
            "refused the credentials",
        ),
        ("url", {"CA_FILE": ""}, "is not trusted"),
        ("url", NO_SASL | {"CA_FILE": ""}, "no answer over PLAINTEXT"),
        ("mutual_url", NO_SASL, "no answer over SSL.*CERT_FILE"),
        ("admin_url", {}, "no answer over SASL_SSL"),
    ],
)
async def test_a_failed_connection_names_its_cause(secured, use, listener, changes, cause):
    use(secured.env("root", **changes))

    with pytest.raises(ToolbusError, match=cause) as raised:
        await completes_a_run(getattr(secured, listener))
    assert "-password" not in str(raised.value)


@pytest.mark.kafka
@pytest.mark.parametrize(
    ("may_create", "cause"), [(True, "refused to create"), (False, "may not be seen")]
)
async def test_a_user_without_acls_is_pointed_to_the_plan(secured, use, may_create, cause):
    use(secured.env("nobody"))

    async with open_bus(secured.url, new_namespace()) as bus:
        with pytest.raises(ConfigError, match=f"{cause}.*topics plan"):
            await asyncio.wait_for(create_namespace(bus, 1, may_create=may_create), 30)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"username": "ada", "password": "x"}, "SASL_MECHANISM is ''. Use one of"),
        ({"sasl_mechanism": "PLAIN"}, "needs TOOLBUS_KAFKA_USERNAME"),
        ({"sasl_mechanism": "OAUTHBEARER"}, "OAUTH_TOKEN_FILE"),
        ({"security_protocol": "TLS"}, "Use one of"),
        ({"security_protocol": "ssl", "password": "x"}, "would ignore"),
        ({"ca_file": "absent.pem"}, "Cannot use TOOLBUS_KAFKA_CA_FILE"),
        ({"cert_file": __file__}, "Cannot use TOOLBUS_KAFKA_CERT_FILE"),
    ],
)
def test_settings_that_cannot_work_are_refused(given, cause):
    with pytest.raises(ConfigError, match=cause):
        Security(**given).options()
