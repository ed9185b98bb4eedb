"""Write schemas/ from the code. A test fails when the two differ."""

import json
from pathlib import Path
from typing import Any

from bridge.host._config import Config
from bridge.kafka._records import FORMATS
from bridge.server._app import create_app
from bridge.streams._native import DefinitionForm

DIRECTORY = Path(__file__).parent.parent / "schemas"


def generated() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        "config.schema.json": dialect | Config.model_json_schema(),
        "definition.schema.json": dialect | DefinitionForm.model_json_schema(),
        "openapi.json": create_app(None).openapi(),
        **{f"{one.schema['name'].removeprefix('kbridge.')}.v{one.version}.avsc": one.schema for one in FORMATS},
    }


if __name__ == "__main__":
    for name, schema in generated().items():
        (DIRECTORY / name).write_text(json.dumps(schema, indent=2) + "\n")
