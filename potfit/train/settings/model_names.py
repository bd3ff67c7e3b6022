"""The names of the models, and of their sums."""

from typing import NamedTuple

FAST_MODELS = ("ace", "eam", "pair")
NETWORKS = ("equivariant", "local")


class Parts(NamedTuple):
    """The fast model and the network that a name asks for; None for one that it does not."""

    fast: str | None
    network: str | None


def parts_of_name(name: str | None) -> Parts:
    """Both are None for no name, and for a user's own model."""
    names = [part.strip() for part in (name or "").split("+")]
    fast, network = (
        next((n for n in names if n in kind), None) for kind in (FAST_MODELS, NETWORKS)
    )
    return Parts(fast, network)


def checked_name(name: str) -> str:
    """The name in its usual spelling. Raises a `ValueError` if there is no such model."""
    name = name.lower()
    names, parts = [part.strip() for part in name.split("+")], parts_of_name(name)
    for part in names:
        if part not in (*FAST_MODELS, *NETWORKS):
            raise ValueError(f"there is no such model. Choose {', '.join(NETWORKS + FAST_MODELS)}.")
    if len(names) > sum(map(bool, parts)):
        raise ValueError("a sum by name has one fast model and one network, as in eam+local")
    return "+".join(filter(None, parts))
