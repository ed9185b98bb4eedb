from collections.abc import Iterable

_SHORTEST = 4


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """For what another system said, which may repeat what it was sent."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    return text
