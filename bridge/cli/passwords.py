"""The command that makes a user's `password_hash`."""

import sys

import typer

from bridge.errors import BadRequest


def hash_password() -> None:
    """Hash a password for `auth.users`. It is asked for, or read from standard input."""
    from bridge.config import password_hash

    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        try:
            password = sys.stdin.buffer.read(4096).decode().removesuffix("\n").removesuffix("\r")
        except UnicodeDecodeError:
            raise BadRequest("the password is not text in UTF-8") from None
    if not 0 < len(password) <= 1000 or "\n" in password:
        raise BadRequest("a password is one line of 1 to 1,000 characters")
    print(password_hash(password))
