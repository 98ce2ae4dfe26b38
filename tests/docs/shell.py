"""Splits a shell snippet into its simple commands, without running it."""

import re
import shlex
from dataclasses import dataclass

_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_TOKEN = re.compile(
    r"""(?P<blank>[ \t]+|\\\n|\#.*)
      | (?P<end>[\n|;&]+)
      | (?P<redirection>\d?[<>]+&?[ ]*[^\s|;&]+)
      | (?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s|;&<>()'"\\])+)
      | (?P<other>.)""",
    re.X,
)
_ASSIGNMENT = re.compile(r"\w+=")


@dataclass(frozen=True)
class Command:
    variables: list[str]
    """The names that are assigned before it, or that it exports."""
    words: list[str]


def _command(words):
    variables = []
    if words[0] == "export":
        words = words[1:]
    while words and _ASSIGNMENT.match(words[0]):
        variables.append(words[0].partition("=")[0])
        words = words[1:]
    return Command(variables, words)


def commands(text):
    """The square brackets of a synopsis are dropped, and what they enclose is kept."""
    found = [command for inner in _SUBSTITUTION.findall(text) for command in commands(inner)]
    words = []
    for token in _TOKEN.finditer(_SUBSTITUTION.sub("", text) + "\n"):
        if token.lastgroup == "other":
            raise ValueError(f"cannot split a command at {token.string[token.start() :]!r}")
        if token.lastgroup == "word":
            words += shlex.split(token[0].strip("[]"))
        elif token.lastgroup == "end" and words:
            found.append(_command(words))
            words = []
    return found
