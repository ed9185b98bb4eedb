from collections.abc import Iterable

_SHORTEST = 4


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """For another system's answer, which may quote a piece of a URL or header that the host would not redact."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    return text
