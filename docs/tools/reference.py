"""Write the pages on settings, commands and the API from the code: `make docs` runs this."""

import doctest
import inspect
import re
import textwrap
from pathlib import Path

import typer

import potfit
from potfit.cli import app
from potfit.cli.reading import PANEL
from potfit.train.settings.groups import GROUPS

NOTE = "<!-- docs/tools/reference.py writes this page. Change the code, and run make docs. -->"
MODULES = ("", "plots", "uncertainty", "export", "train", "thermo", "learn")
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n?", re.M)


def table(headings, rows):
    cells = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(own.replace("|", "\\|") for own in row) + " |" for row in cells
    )


def settings():
    yield "# Settings"
    yield (
        "These are the settings of `fit` and `grow`. Give one as `--set NAME=VALUE`, in the YAML "
        "file of `--config`, or as a keyword in Python. One without a default is off, or is "
        "[chosen from the data](fitting.md#what-is-chosen-from-the-data). "
        "[Control the fit](controls.md) explains those of training."
    )
    for group in GROUPS:
        yield f"## {group.__doc__.rstrip('.')}"
        rows = [
            (
                f"`{name}`",
                own.description,
                "" if own.default in (None, [], {}) else f"`{str(own.default).lower()}`",
                f"`{own.examples[0]}`" if own.examples else "",
            )
            for name, own in group.model_fields.items()
        ]
        yield table(("Setting", "Meaning", "Default", "Example"), rows)


def flag_rows(parameters):
    for own in parameters:
        is_flag = own.param_type_name == "option"
        name = f"{own.opts[0]} {own.metavar or ''}".strip() if is_flag else own.name.upper()
        default = own.default if is_flag and own.default not in (None, False) else ""
        default = " ".join(map(str, default)) if isinstance(default, tuple) else str(default)
        yield f"`{name}`", own.help, default and f"`{default}`"


def commands():
    yield "# Commands"
    yield "`potfit COMMAND --help` prints the same. Bad input ends with the exit status 2."
    reading, headings = {}, ("Argument or flag", "Meaning", "Default")
    for name, command in typer.main.get_command(app).commands.items():
        yield f"## potfit {name}"
        yield inspect.cleandoc(command.help)
        shown = [own for own in command.params if not own.hidden]
        shared = {own.name: own for own in shown if own.rich_help_panel == PANEL}
        reading |= shared
        if rows := list(flag_rows(own for own in shown if own.name not in shared)):
            yield table(headings, rows)
        if shared:
            yield "It also takes the flags for [reading files](#reading-files)."
    yield "## Reading files"
    yield "[Read data](data.md#options) explains these."
    yield table(headings[:2], [row[:2] for row in flag_rows(reading.values())])


def public():
    """The name and the object of each public function and class, under its first name."""
    found = {}
    for part in MODULES:
        module = getattr(potfit, part) if part else potfit
        for name in module.__all__:
            if callable(own := getattr(module, name)):
                found.setdefault(own, (module.__name__, name))
    return [(*names, own) for own, names in found.items()]


def described(own):
    """A docstring as Markdown."""
    text, *sections = SECTION.split(inspect.cleandoc(own.__doc__ or ""))
    for paragraph in filter(None, text.strip().split("\n\n")):
        is_example = doctest.DocTestParser().get_examples(paragraph)
        yield f"```pycon\n{paragraph}\n```" if is_example else paragraph
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.split(r"\n(?=[\w*][\w*, ]*: )", textwrap.dedent(body).strip())
        rows = [" ".join(entry.split()).partition(": ") for entry in entries]
        if title in ("Args", "Attributes"):
            heading = "Argument" if title == "Args" else "Attribute"
            yield table((heading, "Meaning"), [(f"`{name}`", rest) for name, _, rest in rows])
        else:
            yield f"{title}: " + " ".join(body.split())


def call(name, own):
    signature = inspect.signature(own)
    parameters = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return name + re.sub(r"<function (\w+) at \w+>", r"\1", text)


def api():
    yield "# The API"
    yield (
        "The names on this page are public, with [the models and graphs](own_models.md) and the "
        "members that the other pages name. All else may change. Wherever a potential or a data "
        "set is expected, its path will do."
    )
    yield (
        "The examples assume `import numpy as np`, `import potfit` and "
        "`from potfit import learn, thermo`. Their `train.xyz` and `test.xyz` hold frames of "
        "argon, `atoms` is one cell of it, and `run` is the folder of a fit to them."
    )
    last = None
    for module, name, own in public():
        if module != last:
            yield f"## {(last := module)}"
        yield f"### {name}"
        if inspect.isfunction(own) or own is potfit.Calculator:
            yield (
                "```python\n"
                + textwrap.fill(call(name, own), 90, subsequent_indent="    ")
                + "\n```"
            )
        yield from described(own)
        members = [
            (call(key, member) if inspect.isfunction(member) else key, member.__doc__)
            for key, member in (vars(own).items() if inspect.isclass(own) else ())
            if inspect.isfunction(member) or isinstance(member, property)
            if member.__doc__ and key in MEMBERS.get(name, "").split()
        ]
        if members:
            rows = [(f"`{key}`", " ".join(text.split("\n\n")[0].split())) for key, text in members]
            yield table(("Member", "Meaning"), rows)


# The methods and properties that are public.
MEMBERS = {
    "Calculator": "engine dtype max_uncertainty set get_hessian",
    "Dataset": "elements split to_atoms write summary",
    "Errors": "to_dict",
    "Potential": "elements cutoff members topology astype save",
    "Status": "step epoch history score potential stop",
    "Topology": "frames atoms",
}


def pages():
    return {
        f"{page.__name__}.md": "\n\n".join([*page(), NOTE]) + "\n"
        for page in (settings, commands, api)
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parents[1] / name).write_text(text, encoding="utf-8")
