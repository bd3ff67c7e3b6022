"""Loading YAML within the limits on its length, its nesting and what its aliases stand for."""

from typing import Any

import yaml

from potfit.support.limits import DEEPEST_NESTING, LONGEST_YAML, MOST_YAML_VALUES


class BoundedLoader(yaml.BaseLoader):
    """A base of loaders. It raises a `yaml.YAMLError` past a limit, before any value is built.

    Read at most `LONGEST_YAML + 1` characters of a file for it.
    """

    def __init__(self, text: str) -> None:
        if len(text) > LONGEST_YAML:
            raise yaml.YAMLError(f"it is longer than the limit of {LONGEST_YAML:,} characters")
        # Text copied from a web page has no-break spaces.
        super().__init__(text.replace("\xa0", " "))
        self._depth = self._deepest = self._values = 0
        # For each anchor, the values and the levels that it stands for.
        self._sizes: dict[str, tuple[int, int]] = {}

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
