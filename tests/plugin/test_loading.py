"""Finding plugins, describing them, and trying a configuration."""

import json
import socket
import textwrap

import pytest
from typer.testing import CliRunner

from bridge.cli.app import app
from bridge.config.loading import load_setup
from bridge.config.reference import settings_of
from bridge.config.secrets import redact
from bridge.errors import ConfigError
from bridge.host.check import try_connections
from bridge.plugin import Emitter, PluginConfig, hookimpl
from bridge.plugin.discovery import Plugins
from tests.plugins.mqtt.mosquitto import free_port

SINK = '''
from pydantic import SecretStr
from bridge.plugin import Duration, Emitter, PluginConfig

class Pager(Emitter):
    """Wakes someone."""

    default_batch = {"rows": 5}

    class Config(PluginConfig):
        key: SecretStr
        """From the pager's site."""
        quiet: Duration | None = None

    def open(self):
        if self.config.key.get_secret_value() != "right-key":
            self.log.warning("trying %s", self.config.key.get_secret_value())
            raise PermissionError(f"{self.config.key.get_secret_value()} is refused")
        self.names = [field.name for field in self.stream.fields]

    def close(self):
        self.names.clear()

    def emit(self, batch):
        raise AssertionError("no data may move")
'''


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "200"})
    return result.output, result.exception


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs a distribution whose entry points are given by name."""

    def install(**points):
        (info := tmp_path / "acme-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("[kbridge]\n" + "".join(f"{a} = {b}\n" for a, b in points.items()))
        monkeypatch.syspath_prepend(tmp_path)

    return install


def configured(tmp_path, **entry):
    (path := tmp_path / "bridge.json").write_text(json.dumps({"emitters": {"out": {"stream": "s", **entry}}}))
    return load_setup(path).configured[0]


def test_p1_a_broken_plugin_is_listed_and_fatal_only_if_used(tmp_path, installed):
    (tmp_path / "acme_bad.py").write_text("import a_missing_driver")
    (tmp_path / "acme_exits.py").write_text("raise SystemExit(3)")
    installed(bad="acme_bad", exits="acme_exits")
    listing = [line.split(None, 3) for line in run("plugins")[0].splitlines()]
    assert ["broken", "acme_bad", "ModuleNotFoundError:", "No module named 'a_missing_driver'"] in listing
    assert configured(tmp_path, plugin="file", path="out.jsonl").plugin_name == "file"
    with pytest.raises(ConfigError, match="acme_bad failed to load: ModuleNotFoundError"):
        configured(tmp_path, plugin="from_bad")


def test_p3_an_entry_point_may_be_a_module_a_plugin_class_or_a_class_of_hooks(tmp_path, installed):
    hooks = """
        from bridge.plugin import hookimpl
        class Hooks:
            @hookimpl
            def bridge_emitters(self):
                return {"by_method": Pager}
        @hookimpl
        def bridge_emitters():
            return {"by_function": Pager}
        class Neither: ...
    """
    (tmp_path / "acme_p3.py").write_text(SINK + textwrap.dedent(hooks))
    installed(module="acme_p3", by_class="acme_p3:Pager", hooks="acme_p3:Hooks", neither="acme_p3:Neither")
    plugins = Plugins()
    assert {plugins.get("emitter", name).__name__ for name in ("by_function", "by_class", "by_method")} == {"Pager"}
    assert "point the entry point at a plugin class" in plugins.broken["acme_p3:Neither"]


def test_a_misspelt_hook_is_an_error_and_not_silence():
    class Module:
        @hookimpl
        def bridge_emiters(self):
            return {}

    assert "unknown hook 'bridge_emiters'" in Plugins({"module": Module}).broken["module"]


def test_p4_a_plugin_may_be_one_file_beside_the_configuration(tmp_path):
    (tmp_path / "my_sink.py").write_text(SINK)
    one = configured(tmp_path, plugin="./my_sink.py", key="k", batch={"wait": "1s"})
    assert (one.plugin.__name__, one.emitting.batch.rows, one.emitting.batch.wait.seconds) == ("Pager", 5, 1)
    (tmp_path / "two.py").write_text(SINK + "class Other(Emitter): ...")
    assert configured(tmp_path, plugin="two.py:Other").plugin.__name__ == "Other"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "there is no file"),
        ("x = 1\nimport a_missing_driver", r"my_sink\.py, line 2: ModuleNotFoundError"),
        ("def emit(:", r"SyntaxError.*line 1"),
        ("x = 1", r"define a subclass of bridge\.plugin\.Emitter"),
        (SINK.replace("(PluginConfig)", ""), r"write `class Config\(PluginConfig\):` in Pager"),
        (SINK + "class Other(Emitter): ...", r"name one of my_sink\.py:Pager, my_sink\.py:Other"),
    ],
    ids=["absent", "import", "syntax", "empty", "config", "two"],
)
def test_a_file_that_gives_no_one_plugin_is_refused_with_the_cure(tmp_path, code, message):
    if code:
        (tmp_path / "my_sink.py").write_text(code)
    with pytest.raises(ConfigError, match=message):
        configured(tmp_path, plugin="my_sink.py")


def test_a_setting_that_the_host_would_swallow_is_refused():
    class Sink(Emitter):
        class Config(PluginConfig):
            start: int = 0

    with pytest.raises(ConfigError, match="'start', but the host uses that name"):
        load_setup({"emitters": {"out": {"plugin": "sink", "stream": "s"}}}, Plugins({"sink": Sink}))


def test_a_plugins_settings_come_from_its_model(tmp_path):
    (tmp_path / "my_sink.py").write_text(SINK)
    lines = [" ".join(line.split()) for line in run("plugins", tmp_path / "my_sink.py")[0].splitlines()]
    assert {"Wakes someone.", "key secret required From the pager's site.", "quiet duration"} <= set(lines)
    assert [line.split(",")[0] for line in run("plugins", "file")[0].splitlines() if ", from kbridge_" in line] == [
        "publisher file",
        "emitter file",
    ]
    assert "did you mean 'postgres'" in str(run("plugins", "postgress")[1])


def test_one_class_of_a_file_is_described_as_a_configuration_names_it(tmp_path):
    (path := tmp_path / "two.py").write_text(SINK + "class Other(Emitter): ...")
    assert run("plugins", f"{path}:Other")[0].split() == ["emitter", "Other,", "from", str(path)]
    assert "has no plugin 'Othr' (did you mean 'Other'?)" in str(run("plugins", f"{path}:Othr")[1])


def test_the_settings_of_an_optional_section_are_listed_and_a_recursive_one_ends():
    class Login(PluginConfig):
        user: str
        """Who."""
        fallback: "Login | None" = None

    class Config(PluginConfig):
        login: Login | None = None
        """If needed."""

    assert [(row["setting"], row["default"], row["meaning"]) for row in settings_of(Config)] == [
        ("login", "", "If needed."),
        ("login.user", "required", "Who."),
        ("login.fallback", "", ""),
    ]


def test_check_tries_each_connection_moves_no_data_and_shows_no_secret(tmp_path, kafka, name):
    (tmp_path / "my_sink.py").write_text(SINK)
    sink = {"plugin": "my_sink.py", "stream": name, "key": "right-key"}
    config = {
        "kafka": kafka.address,
        "namespace": name,
        "streams": [{"name": name, "fields": {"n": "long"}}],
        "emitters": {
            "good": sink,
            "elsewhere": sink | {"stream": "defined-elsewhere"},
            "refused": sink | {"key": "wrong-key"},
            "narrow": sink | {"columns": ["m"]},
        },
    }
    (path := tmp_path / "bridge.json").write_text(json.dumps(config))
    output, error = run("check", path)
    assert "trying ***" in (lines := output.splitlines())
    assert [line for line in lines if line != "trying ***"] == [
        "kafka: ok",
        "emitters.good: ok",
        "emitters.elsewhere: tried only in part, since its stream is not defined in this configuration",
        "emitters.refused: PermissionError: *** is refused",
        f"emitters.narrow: columns: {name}:1.0.0 has no field 'm'",
    ]
    assert str(error).endswith("is well formed, but 2 checks failed")
    assert [topic for topic in kafka.admin.list_topics(timeout=30).topics if name in topic] == []
    assert run("check", path, "--offline") == (f"{path} is valid: 1 stream, 4 plugins\n", None)


def test_check_finds_a_misnamed_method_and_a_failing_close_and_does_not_miss_the_embedded_kafka():
    class Misnamed(Emitter):
        def write(self, batch): ...

    class Leaky(Emitter):
        def emit(self, batch): ...

        def close(self):
            raise OSError("still busy")

    emitters = {one: {"plugin": one, "stream": "s"} for one in ("misnamed", "leaky", "kafka")}
    emitters["kafka"]["topic"] = "copy"
    setup = load_setup({"emitters": emitters}, Plugins({"misnamed": Misnamed, "leaky": Leaky}))
    found = [failure for _, failure in try_connections(setup)]
    assert found == ["Misnamed must define emit()", "close() failed: OSError: still busy", None]


def test_errors_name_the_server_though_its_url_is_a_secret(kafka, name):
    nobody = f"127.0.0.1:{free_port()}"
    login = {"bootstrap.servers": kafka.address, "sasl.password": "hunter2"}
    copy = {"plugin": "kafka", "stream": "s", "topic": name, "kafka": login, "registry": f"http://{nobody}"}
    emitters = {"hook": {"plugin": "http", "stream": "s", "url": f"http://{nobody}"}, "copy": copy}
    setup = load_setup({"publishers": {"in": copy}, "emitters": emitters})
    assert [f" {nobody}: " in failure for _, failure in try_connections(setup)] == [True] * 3
    assert redact(f"hunter2 at {kafka.address}") == f"*** at {kafka.address}"
    assert "hunter2" not in repr(setup.configured)


def test_check_reads_the_tls_files_even_offline(tmp_path):
    (path := tmp_path / "bridge.yaml").write_text("tls: {cert: absent.pem, key: absent.pem}")
    assert "tls.cert: cannot read" in str(run("check", path, "--offline")[1])


def test_check_gives_up_on_what_does_not_answer():
    class Stuck(Emitter):
        def emit(self, batch): ...

        def check(self):
            self.wait(600)

    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        emitters = {"out": {"plugin": "stuck", "stream": "s"}}
        config = {"kafka": address, "timeouts": {"kafka": "300ms"}, "emitters": emitters}
        found = dict(try_connections(load_setup(config, Plugins({"stuck": Stuck}))))
    assert (bool(found["kafka"]), found["emitters.out"]) == (True, "no answer within 0.6 s")
