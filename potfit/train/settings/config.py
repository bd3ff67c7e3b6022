"""Settings from YAML and from arguments, and the commented template."""

import os
import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
import yaml

from potfit.exceptions import PotfitError
from potfit.support.files import mend_encoding, open_text
from potfit.support.limits import LONGEST_YAML
from potfit.support.yaml_text import BoundedLoader
from potfit.train.settings.groups import LENGTH_SETTINGS, Settings, spell_out_terms

_HEADINGS = {
    "model": "Model",
    "read": "Data",
    "epochs": "Length",
    "loss": "Loss and optimizer",
    "validation_fraction": "Validation",
    "batch_atoms": "Batches and devices",
    "checkpoint_interval": "Output",
}
# An argument replaces these settings of a file, or a config that a fit wrote would defeat it.
_DECIDES = {
    "model": ("layers",),
    "validation_steps": ("validation_interval",),
    "validation_interval": ("validation_steps",),
}
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


class _Loader(BoundedLoader, yaml.SafeLoader):
    """Without the traps of YAML: a key given twice, 010 as 8, 10:20 as 620 and NO as false."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(str(key.value))
            if key.tag.endswith(":bool"):
                key.tag = self.DEFAULT_SCALAR_TAG
        return super().construct_mapping(node, deep)

    def construct_whole_number(self, node: Any) -> int | str:
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole_number)


def parse_yaml(text: str) -> Any:
    """Raises a `yaml.YAMLError` or a `ValueError` for text that is no YAML."""
    return yaml.load(text, _Loader)


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The mapping in a YAML file."""
    try:
        with open_text(Path(path).expanduser()) as file:
            values = parse_yaml(mend_encoding(file.read(LONGEST_YAML + 1)))
    except OSError as error:
        raise PotfitError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).replace('in "<unicode string>", ', "in ")
        raise PotfitError(
            f"{path}: this is no valid YAML of settings. Mend it: {reason}"
        ) from error
    if not isinstance(values, dict | None):
        raise PotfitError(f"{path}: expected lines of the form `setting: value`.")
    return values or {}


def gather_settings(config: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> Settings:
    """The settings in a YAML file, with those of `given` on top. None counts as not given."""
    given, stored = present(given), present({} if config is None else read_config(config))
    _checked(stored, f"{config}: ")
    changed = {
        name
        for name in given.keys() & stored.keys()
        if str(given[name]).casefold() != str(stored[name]).casefold()
    }
    changed |= given.keys() & {"validation_steps", "validation_interval"}
    replaced = {name for cause in changed for name in _DECIDES.get(cause, ())}
    replaced |= set(LENGTH_SETTINGS) if given.keys() & LENGTH_SETTINGS else set()
    stored = {name: value for name, value in stored.items() if name not in replaced}
    settings = _checked(merged(stored, given), "")
    for other in ("time", "steps"):
        if settings.epochs and getattr(settings, other):
            raise PotfitError(f"Both epochs and {other} are set. Give one of them.")
    if settings.validation_interval and settings.validation_steps:
        raise PotfitError("Both validation_interval and validation_steps are set. Give one.")
    if settings.pace and settings.pace[-1][2] != settings.steps:
        raise PotfitError("pace belongs to another number of steps. Remove it from the settings.")
    return settings


def merged(below: Mapping[Any, Any], above: Mapping[Any, Any]) -> dict[Any, Any]:
    """Nested mappings, with the entries of `above` in the place of those of `below`."""
    result = dict(below)
    for name, value in above.items():
        nested = isinstance(value, dict) and isinstance(below.get(name), dict)
        result[name] = merged(below[name], value) if nested and "points" not in value else value
    return result


def config_text(settings: Settings) -> str:
    """Every setting, in a form that `read_config` reads back."""
    values = settings.model_dump(mode="json")
    return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)


def template() -> str:
    """A config in which every setting is explained and commented out."""
    lines = [
        "# Settings for `potfit fit FILE... --config THIS_FILE`. All are optional.",
        "# Remove the # in front of those that you want. Values are defaults or examples.",
    ]
    for name, field in Settings.model_fields.items():
        if name in _HEADINGS:
            lines += ["", f"## {_HEADINGS[name]}"]
        if field.examples or field.default is not None:
            value = field.examples[0] if field.examples else str(field.default).lower()
            lines.append(f"{f'# {name}: {value}':<36}  # {field.description}")
    return "\n".join(lines) + "\n"


def present(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not None, in the form in which they can be merged."""
    kept = {name: value for name, value in values.items() if value is not None}
    return kept | ({"loss": spell_out_terms(kept["loss"])} if "loss" in kept else {})


def _checked(values: Mapping[str, Any], place: str) -> Settings:
    try:
        return Settings.model_validate(dict(values))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(str(part) for part in fault["loc"] if not str(part).startswith("<"))
        reason = fault["msg"].removeprefix("Value error, ")
        if isinstance(fault["input"], dict):
            raise PotfitError(f"{place}{f'{name}: ' if name else ''}{reason}") from None
        if fault["type"] == "less_than_equal":
            reason = f"the limit is {fault['ctx']['le']:,}"
        shown = _SHORT.repr(fault["input"])
        raise PotfitError(f"{place}{name} cannot be {shown}: {reason}") from None
