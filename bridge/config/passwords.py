"""Password hashes, written `scrypt:COST:BLOCK:LANES:SALT:KEY` so that no shell, YAML or Helm needs them quoted."""

import base64
import hashlib
import hmac
import re
import secrets
import unicodedata

_COST, _BLOCK, _LANES = 15, 8, 3
"""2**15 blocks of 1 KiB, three times over: 32 MiB, and one of OWASP's equivalent minimums."""
_FORM = re.compile(r"scrypt:(1[0-7]):(8):([1-9]|10):([\w-]{22}):([\w-]{43})", re.ASCII)


def is_password_hash(text: str) -> bool:
    return _FORM.fullmatch(text) is not None


def password_hash(password: str, cost: int = _COST) -> str:
    salt = secrets.token_urlsafe(16)
    return f"scrypt:{cost}:{_BLOCK}:{_LANES}:{salt}:{_key(password, salt, cost, _BLOCK, _LANES)}"


def password_matches(password: str, hashed: str) -> bool:
    """Takes about a quarter of a second, without the GIL."""
    _, cost, block, lanes, salt, key = hashed.split(":")
    return hmac.compare_digest(key, _key(password, salt, int(cost), int(block), int(lanes)))


def _key(password: str, salt: str, cost: int, block: int, lanes: int) -> str:
    # Keyboards differ in how they compose an accented letter.
    text = unicodedata.normalize("NFC", password).encode()
    key = hashlib.scrypt(text, salt=salt.encode(), n=2**cost, r=block, p=lanes, maxmem=256 << 20, dklen=32)
    return base64.urlsafe_b64encode(key).decode().rstrip("=")
