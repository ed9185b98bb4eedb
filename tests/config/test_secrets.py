from types import SimpleNamespace

import pytest
from pydantic import SecretStr, field_validator

from bridge.config import secrets
from bridge.config.loading import load_setup
from bridge.config.secrets import note_secrets, redact
from bridge.errors import ConfigError
from bridge.plugin import Batch, Emitter, PluginConfig, Publisher, Reject, Stop, hookimpl
from bridge.plugin.discovery import Plugins
from tests.server.access.guarded import FORM
from tests.support import eventually

SECRET = "s3cr3t-Va1ue"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())
    monkeypatch.setattr(secrets, "_pattern", None)


@pytest.mark.parametrize(
    ("settings", "said", "shown"),
    [
        ({"kafka": {"sasl.password": "p@ss word"}}, "p@ss word, p%40ss%20word, p%40ss+word", "***, ***, ***"),
        ({"anything": SecretStr("back\\slash")}, repr("back\\slash"), "'***'"),
        ({"password": 123456}, "123456 of 91234567", "*** of 91234567"),
        ({"url": "https://ada:p%40ssword@host/"}, "p@ssword for ada", "*** for ada"),
        ({"url": "https://host/?api_key=abcdef&x=1"}, "GET /?api_key=abcdef&x=1", "GET /?api_key=***&x=1"),
        ({"dsn": "host=db password='two words'"}, "two words at db", "*** at db"),
        ({"headers": {"Authorization": "Bearer abcdefgh"}}, "bad token abcdefgh", "bad token ***"),
        ({"basic.auth.user.info": "ada:abcdefgh"}, "ada, abcdefgh", "ada, ***"),
        ({"url": SecretStr("https://host/services/T000/B000")}, "POST /services/T000/B000 to host", "POST *** to host"),
        ({}, "cannot reach postgres://ada:unknown@db/x", "cannot reach postgres://ada:***@db/x"),
        ({"streams": [{"fields": {"token": "string"}}], "key": "symbol"}, "string symbol", "string symbol"),
    ],
)
def test_secrets_are_found_and_struck_in_the_forms_that_libraries_repeat(settings, said, shown):
    note_secrets(settings)
    assert redact(said) == shown


class Careless(Emitter):
    class Config(PluginConfig):
        login: SecretStr
        fault: str

        @field_validator("fault")
        @classmethod
        def _refuse(cls, fault, info):
            if fault == "settings":
                raise ValueError(f"cannot use {info.data['login'].get_secret_value()}")
            return fault

    def emit(self, batch):
        said = f"refused {self.config.login.get_secret_value()}"
        raise {"stop": Stop, "crash": OSError, "rows": Reject}[self.config.fault](said)


class Pager(Publisher):
    def read(self, after):
        yield Batch([], position={"next": [f"https://feed.test/2?login={SECRET}"]})


PLUGIN = SimpleNamespace(
    bridge_emitters=hookimpl(lambda: {"careless": Careless}), bridge_publishers=hookimpl(lambda: {"pager": Pager})
)


@pytest.mark.parametrize(
    "text",
    [
        f"auth: {{tokens: [{{token: '{SECRET} x', allow: [read]}}]}}",
        f"auth: {{tokens: [{SECRET}]}}",
        f"auth: {{tokens: {{{SECRET}: [read]}}}}",
        f"auth: {{tokens: [{{{SECRET}: [read]}}]}}",
        f"auth: {{tokens: [{{token:{SECRET}, allow: [read]}}]}}",
        f"auth: {{tokens: [{{token: {SECRET}, token: {SECRET}}}]}}",
        f"auth: {{tokens: [{{token: *{SECRET}}}]}}",
        f"auth: {{tokens: [{{token: !{SECRET} }}]}}",
        f"auth: {{tokens: [{{token: '{SECRET}}}]}}",
        f"auth: {{users: [{{name: ada, password: {SECRET}, allow: [read]}}]}}",
        f"auth: {{users: [{{name: ada, password_hash: {SECRET}, allow: [read]}}]}}",
        f"kafka: {{sasl.password: [{SECRET}]}}",
        f"kafka: {{sasl.jaas.config: 'Module required password=\"{SECRET}\";'}}",
        f"kafka: {{security.protocol: ssl, ssl.key.pem: {SECRET}}}",
        f"registry: {{url: 'ftp://ada:{SECRET}@host'}}",
        f"emitters: {{out: {{plugin: careless, stream: s, login: {SECRET}, fault: settings}}}}",
    ],
)
def test_a_fault_of_the_configuration_does_not_repeat_a_secret(tmp_path, text):
    (tmp_path / "bridge.yaml").write_text(text)
    with pytest.raises(ConfigError) as raised:
        load_setup(tmp_path / "bridge.yaml", Plugins({"tests": PLUGIN}))
    assert SECRET not in str(raised.value)


def test_what_a_careless_plugin_says_reaches_no_answer(start_bridge, name):
    faults = ("stop", "crash", "rows")
    emitters = {fault: {"plugin": "careless", "stream": name, "login": SECRET, "fault": fault} for fault in faults}
    plugins = {"emitters": emitters, "publishers": {"in": {"plugin": "pager", "stream": name}}}
    bridge = start_bridge({"streams": [{"name": name, **FORM}], **plugins}, plugins=[PLUGIN])
    eventually(lambda: "feed.test" in bridge.http.get("/v1/status").text)
    bridge.post(name, [{"k": "A", "v": 1}])
    eventually(lambda: bridge.letters(name) and bridge.http.get("/healthz").json()["failing"] == 2)
    for path in ("/v1/status", "/v1/emitters", "/v1/emitters/stop", f"/v1/streams/{name}/dead-letters"):
        answer = bridge.http.get(path).text
        assert ("refused ***" in answer, SECRET in answer) == (True, False), path
    assert SECRET not in repr(bridge.bridge.setup.configured[0].config) + bridge.http.get("/metrics").text
