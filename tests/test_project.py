"""What is written about the code stays true to it."""

import json
import os
import re
import runpy
import subprocess
import sys
import zipfile

import jsonschema
import pytest
import typer.main

import bridge.plugin
import bridge.testing
from bridge.cli.app import app
from bridge.config.loading import CacheSettings, Config, Timeouts, load_setup
from bridge.documents import load_document
from bridge.plugin.discovery import ROLES, Hooks, Plugins
from bridge.plugin.roles import Plugin
from bridge.server.live.subscription import SubscriptionQuery
from bridge.streams import parse_definition
from bridge.streams.forms.native import DefinitionForm
from tests.support import ROOT

SCHEMAS = ROOT / "schemas"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PLUGIN_API = {
    *bridge.plugin.__all__,
    *(name for role in (Plugin, *ROLES.values()) for name in vars(role) if not name.startswith("_")),
}


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_schemas_are_current():
    """`make schemas` rewrites them."""
    script = runpy.run_path(ROOT / "scripts/write_schemas.py")
    assert page("plugin-settings") == script["settings_page"]()
    generated = script["generated"]()
    assert {path.name: json.loads(path.read_text()) for path in SCHEMAS.glob("*.*")} == generated


@pytest.mark.parametrize(("example", "schema"), [("quotes.yaml", "definition"), ("bridge.yaml", "config")])
def test_the_examples_fit_their_schemas(example, schema):
    document = load_document((SCHEMAS / "examples" / example).read_text())
    validator = jsonschema.Draft202012Validator(json.loads((SCHEMAS / f"{schema}.schema.json").read_text()))
    assert list(validator.iter_errors(document)) == []
    assert not validator.is_valid({**document, "misspelt": 1})
    assert load_setup(SCHEMAS / "examples/bridge.yaml").definitions[0].name == "quotes"


def test_every_command_route_setting_hook_and_plugin_is_documented():
    routes = json.loads((SCHEMAS / "openapi.json").read_text())["paths"]
    everywhere = "".join(path.read_text() for path in PAGES)
    expected = [
        (page("cli"), [f"`kbridge {name}" for name in typer.main.get_command(app).commands]),
        (everywhere, [route for route in routes if not route.startswith("/registry")]),
        (
            page("configuration"),
            [f"`{name}`" for model in (Config, CacheSettings, Timeouts) for name in model.model_fields],
        ),
        (page("concepts"), [f"`{name}`" for name in DefinitionForm.model_fields.keys() - {"id"}]),
        (page("subscriptions"), [f"`{field.alias or name}`" for name, field in SubscriptionQuery.model_fields.items()]),
        (page("plugins"), [f"`{name}`" for name in vars(Hooks) if name.startswith("bridge_")]),
        (page("plugins") + page("emitters"), [f"`{name}" for name in PLUGIN_API]),
        (page("testing"), [f"`{name}" for name in bridge.testing.__all__]),
        (page("plugins"), [f"`{one.name}`" for one in Plugins().found if one.source == "kbridge_plugins"]),
    ]
    assert [word for text, words in expected for word in words if word not in text] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_yaml_in_the_docs_is_accepted():
    assert parse_definition(*blocks(page("concepts"), "yaml")).contract == "history"
    for text in blocks(page("configuration") + page("subscriptions"), "yaml"):
        assert load_setup(load_document(text)).configured


def test_the_python_in_the_docs_runs(start_bridge, fragile_broker, tmp_path):
    url = start_bridge(address=fragile_broker.address).url
    program = "\n".join(blocks(PAGES[0].read_text() + page("python") + page("publishing"), "python"))
    ran = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env={"KBRIDGE_URL": url}, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    assert [ran.stdout.count(value) for value in ("'celsius': 19.5", "'metres': 7.1", "'price': 12.5")] == [2, 2, 1]


def test_the_lock_has_hashes_and_no_addresses():
    lock = (ROOT / "requirements.lock").read_text()
    assert "://" not in lock
    assert all("--hash=sha256:" in entry for entry in re.split(r"\n(?=\S)", lock))


def test_the_wheel_holds_two_packages_and_the_brokers_lock(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    names = zipfile.ZipFile(*tmp_path.glob("*.whl")).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"bridge", "kbridge_plugins", "kbridge"}
    assert {"bridge/broker/jars.lock", "bridge/py.typed"} <= set(names)


def test_the_benchmarks_run_and_check_their_contenders(kafka):
    command = [sys.executable, "-m", "benchmarks", "--records", "3000", "--runs", "1"]
    ran = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"KBRIDGE_TEST_KAFKA": kafka.address}, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "kbridge / fastavro" in ran.stdout
