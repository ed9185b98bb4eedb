from importlib.util import find_spec


def require_driver(module: str, distribution: str, extra: str) -> None:
    """Raises ValueError, which in a validator becomes an error of the configuration."""
    if find_spec(module) is None:
        raise ValueError(f"this plugin needs {distribution}: in kbridge's clone, run pip install '.[{extra}]'")
