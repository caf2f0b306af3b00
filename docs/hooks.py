"""Fills the pages that MkDocs makes from the README and from the code."""

import json
import re
from pathlib import Path

import click

import satseg
from satseg.cli.main import main

README = Path(__file__).parents[1] / "README.md"


def on_page_markdown(markdown, **_):
    parts = {"readme": _readme, "commands": _commands, "keys": _keys, "api": _api}
    return re.sub(r"<!-- (\w+) -->", lambda found: parts[found[1]](), markdown)


def _readme():
    text = README.read_text("utf-8").replace("](docs/", "](")
    return re.sub(r"\[([^]]+)\]\((?:LICENSE|notebooks)\)", r"\1", text)


def _commands():
    group = click.Context(main, info_name="satseg", terminal_width=100)
    helps = {
        name: command.get_help(click.Context(command, group, name))
        for name, command in main.commands.items()
    }
    sections = (f"## {name}\n\n```text\n{text}\n```" for name, text in helps.items())
    return "\n\n".join(sections)


def _keys():
    defaults = satseg.Config().model_dump(mode="json")

    def row(key, field):
        default = "" if defaults[key] in (None, [], {}) else f"`{json.dumps(defaults[key])}`"
        return f"| `{key}` | {default} | {' '.join(field.description.split())} |"

    rows = (row(*entry) for entry in satseg.Config.model_fields.items())
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *rows])


def _api():
    things = [getattr(satseg, name) for name in satseg.__all__ if name not in ("dstl", "Config")]
    things += filter(callable, (getattr(satseg.dstl, name) for name in satseg.dstl.__all__))
    kinds = {"Functions": False, "Classes": True}
    return "\n\n".join(
        f"## {kind}\n\n"
        + "\n\n".join(
            f"::: {t.__module__}.{t.__name__}" for t in things if isinstance(t, type) == is_class
        )
        for kind, is_class in kinds.items()
    )
