"""The schemas, the lock and the wheel keep up with the code."""

import json
import re
import runpy
import subprocess
import sys
import zipfile

import jsonschema
import pytest

from bridge.config.loading import load_setup
from bridge.documents import load_document
from tests.support import ROOT

SCHEMAS = ROOT / "schemas"


def test_schemas_are_current():
    """`make schemas` rewrites them."""
    generated = runpy.run_path(ROOT / "scripts/write_schemas.py")["generated"]()
    assert {path.name: json.loads(path.read_text()) for path in SCHEMAS.glob("*.*")} == generated


@pytest.mark.parametrize(("example", "schema"), [("quotes.yaml", "definition"), ("bridge.yaml", "config")])
def test_the_examples_fit_their_schemas(example, schema):
    document = load_document((SCHEMAS / "examples" / example).read_text())
    validator = jsonschema.Draft202012Validator(json.loads((SCHEMAS / f"{schema}.schema.json").read_text()))
    assert list(validator.iter_errors(document)) == []
    assert not validator.is_valid({**document, "misspelt": 1})
    assert load_setup(SCHEMAS / "examples/bridge.yaml").definitions[0].name == "quotes"


def test_the_lock_has_hashes_and_no_addresses():
    lock = (ROOT / "requirements.lock").read_text()
    assert "://" not in lock
    assert all("--hash=sha256:" in entry for entry in re.split(r"\n(?=\S)", lock))


def test_the_wheel_holds_two_packages_and_the_brokers_lock(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    names = zipfile.ZipFile(*tmp_path.glob("*.whl")).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"bridge", "kbridge_plugins", "kbridge"}
    assert {"bridge/broker/jars.lock", "bridge/py.typed"} <= set(names)
