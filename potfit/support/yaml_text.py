"""The one loader of YAML, for settings and for lists of files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from potfit.exceptions import PotfitError
from potfit.support.destinations import PathLike
from potfit.support.files import open_text
from potfit.support.limits import DEEPEST_NESTING, LONGEST_YAML, MOST_YAML_VALUES


class _Loader(yaml.SafeLoader):
    """Without the traps of YAML: a key given twice, 010 as 8, 10:20 as 620 and NO as false.

    Past a limit it raises before any value is built.
    """

    def __init__(self, text: str, as_text: bool) -> None:
        if len(text) > LONGEST_YAML:
            raise yaml.YAMLError(f"it is longer than the limit of {LONGEST_YAML:,} characters")
        # Text copied from a web page has no-break spaces.
        super().__init__(text.replace("\xa0", " "))
        self._as_text, self._depth, self._deepest, self._values = as_text, 0, 0, 0
        # For each anchor, the values and the levels that it stands for.
        self._sizes: dict[str, tuple[int, int]] = {}

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        return super().resolve(kind, value, (False, True) if self._as_text else implicit)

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

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            # An anchor that is known but has no size yet contains its own alias.
            unfinished = (0, DEEPEST_NESTING + 1) if event.anchor in self.anchors else (0, 0)
            self._count(*self._sizes.get(str(event.anchor), unfinished), event.start_mark)
            return super().compose_node(parent, index)
        before, deepest, self._deepest = self._values, self._deepest, 0
        self._count(1, int(isinstance(event, yaml.CollectionStartEvent)), event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._sizes[event.anchor] = self._values - before, self._deepest - self._depth
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, values: int, levels: int, mark: Any) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._depth + levels)
        if self._deepest > DEEPEST_NESTING:
            fault = f"lists and mappings are nested deeper than the limit of {DEEPEST_NESTING}"
        elif self._values > MOST_YAML_VALUES:
            fault = f"it has more than the limit of {MOST_YAML_VALUES:,} values, aliases included"
        else:
            return
        raise yaml.MarkedYAMLError(None, None, fault, mark)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole_number)


def parse_yaml(text: str, place: object, as_text: bool = False) -> Any:
    """With `as_text` every value is text, so that a folder named 010 keeps its name."""
    try:
        return _Loader(text, as_text).get_single_data()
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).replace('in "<unicode string>", ', "in ")
        raise PotfitError(f"{place}: this is not valid YAML. Fix it: {reason}") from None


def read_yaml(path: PathLike, as_text: bool = False) -> Any:
    """`parse_yaml` for a file."""
    try:
        with open_text(Path(path).expanduser()) as file:
            return parse_yaml(file.read(LONGEST_YAML + 1), path, as_text)
    except OSError as error:
        raise PotfitError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def yaml_text(values: Mapping[str, Any]) -> str:
    """Plain values in their order, in a form that `parse_yaml` reads back."""
    return yaml.safe_dump(
        dict(values), sort_keys=False, default_flow_style=None, allow_unicode=True
    )
