"""The keys in the OBJ backend's table, which an effective configuration has but never prints."""

from collections.abc import Mapping
from typing import Self


class Secret(str):
    """The text "<hidden>" to all but a runtime, which is given the secret itself."""

    value: str

    def __new__(cls, value: str) -> Self:
        secret = super().__new__(cls, "<hidden>")
        secret.value = value
        return secret


def with_secrets_shown(value: object) -> object:
    if isinstance(value, Mapping):
        return {name: with_secrets_shown(each) for name, each in value.items()}
    return value.value if isinstance(value, Secret) else value
