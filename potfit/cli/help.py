"""Help in plain text, with the flags under their topics."""

from typing import Any

from typer.core import TyperCommand


class ByTopic(TyperCommand):
    """A flag's topic is its `rich_help_panel`, which typer itself shows only in boxes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        topics: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for own in self.get_params(ctx):
            topic = "Arguments" if own.param_type_name == "argument" else "Options"
            if record := own.get_help_record(ctx):
                topics.setdefault(getattr(own, "rich_help_panel", None) or topic, []).append(record)
        for topic, records in topics.items():
            if records:
                with formatter.section(topic):
                    formatter.write_dl(records)
