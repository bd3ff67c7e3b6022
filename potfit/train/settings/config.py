"""Settings from YAML and from arguments, and the commented template."""

from collections.abc import Mapping
from typing import Any

from potfit.exceptions import PotfitError
from potfit.support.destinations import PathLike
from potfit.support.validation import validate
from potfit.support.yaml_text import read_yaml
from potfit.train.settings.groups import GROUPS, LENGTH_SETTINGS, Settings, spell_out_terms

# An argument replaces these settings of a file, or a config that a fit wrote would defeat it.
_DECIDES = {
    "model": ("layers",),
    "validation_steps": ("validation_interval",),
    "validation_interval": ("validation_steps",),
}


def gather_settings(config: PathLike | None, given: Mapping[str, Any]) -> Settings:
    """The settings in a YAML file, with those of `given` on top. None counts as not given."""
    in_file = None if config is None else read_yaml(config)
    if not isinstance(in_file, dict | None):
        raise PotfitError(f"{config}: expected lines of the form `setting: value`.")
    given, stored = present(given), present(in_file or {})
    validate(Settings, stored, place=f"{config}: ")
    changed = {
        name
        for name in given.keys() & stored.keys()
        if str(given[name]).casefold() != str(stored[name]).casefold()
    }
    changed |= given.keys() & {"validation_steps", "validation_interval"}
    replaced = {name for cause in changed for name in _DECIDES.get(cause, ())}
    replaced |= set(LENGTH_SETTINGS) if given.keys() & LENGTH_SETTINGS else set()
    stored = {name: value for name, value in stored.items() if name not in replaced}
    settings = validate(Settings, merged(stored, given))
    for other in ("time", "steps"):
        if settings.epochs and getattr(settings, other):
            raise PotfitError(f"Both epochs and {other} are set. Give one of them.")
    if settings.validation_interval and settings.validation_steps:
        raise PotfitError("Both validation_interval and validation_steps are set. Give one.")
    if settings.pace and settings.pace[-1][2] != settings.steps:
        raise PotfitError(
            "The setting pace was written by a fit with another number of steps. Remove it."
        )
    return settings


def merged(below: Mapping[Any, Any], above: Mapping[Any, Any]) -> dict[Any, Any]:
    """Nested mappings, with the entries of `above` in the place of those of `below`."""
    result = dict(below)
    for name, value in above.items():
        nested = isinstance(value, dict) and isinstance(below.get(name), dict)
        result[name] = merged(below[name], value) if nested and "points" not in value else value
    return result


def template() -> str:
    """A config in which every setting is explained and commented out."""
    lines = [
        "# Settings for `potfit fit FILE... --config THIS_FILE`. All are optional.",
        "# Remove the # in front of those that you want. Values are defaults or examples.",
    ]
    for group in GROUPS:
        lines += ["", f"## {group.__doc__}"]
        for name, field in group.model_fields.items():
            if field.examples or field.default is not None:
                value = field.examples[0] if field.examples else str(field.default).lower()
                lines.append(f"{f'# {name}: {value}':<36}  # {field.description}")
    return "\n".join(lines) + "\n"


def present(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not None, in the form in which they can be merged."""
    kept = {name: value for name, value in values.items() if value is not None}
    return kept | ({"loss": spell_out_terms(kept["loss"])} if "loss" in kept else {})
