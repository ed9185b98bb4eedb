"""Paths in a configuration."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def _beside_configuration(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("directory", Path())) / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_beside_configuration)]
"""A path which, if relative, starts at the configuration file."""
