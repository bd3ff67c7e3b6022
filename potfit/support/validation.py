"""The checking of what users pass, by pydantic: settings, options and arguments alike.

A choice is read in any letter case. A text among a type's metadata replaces pydantic's reason.
"""

import dataclasses
import difflib
import functools
import inspect
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast, get_args, get_origin

import pydantic
from pydantic import Field

from potfit.exceptions import PotfitError
from potfit.support.limits import LARGEST_COUNT
from potfit.support.wording import as_listed, suggest

Count = Annotated[int, Field(gt=0, le=LARGEST_COUNT), "it must be a whole number from 1 on"]
Whole = Annotated[int, Field(ge=0), "it must be a whole number from 0 on"]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
Weight = Annotated[Finite, Field(ge=0), "it must be a number of zero or more"]
Share = Annotated[Finite, Field(ge=0, lt=1)]
Seconds = Annotated[float, Field(ge=0)]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


class Section(pydantic.BaseModel):
    """A mapping that refuses unknown keys, and a yes or no in the place of a number."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)
    # What other programs call some of the keys.
    other_names: ClassVar[dict[str, str]] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _know_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        require_known(values, cls.model_fields, "setting", cls.other_names, ValueError)
        kinds = {name: cls.model_fields[name].annotation for name in values}
        for name, value in values.items():
            if isinstance(value, bool) and kinds[name] not in (bool, bool | None):
                raise ValueError(f"{name} cannot be {value}: a yes or no does not fit here")
        return {name: _spelled(kinds[name], value) for name, value in values.items()}


def require_known(
    names: Iterable[Any],
    known: Collection[str],
    noun: str,
    others: Mapping[str, str] = {},
    error: type[Exception] = PotfitError,
) -> None:
    """Raise for a name that is not `known`. `others` maps other programs' names to those."""
    for name in (name for name in names if name not in known):
        near = difflib.get_close_matches(str(name).lower(), [*known, *others], n=1)
        meant = others.get(near[0], near[0]) if near else str(name)
        raise error(f"{name!r} is not a known {noun}. {suggest(meant, known)}")


def validate(kind: Any, value: Any, name: str = "", place: str = "") -> Any:
    """The value as the type `kind`. A fault is a `PotfitError` that begins with `place`."""
    try:
        result = _adapter(kind).validate_python(_spelled(kind, value))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        parts = [name] if name else [str(part) for part in fault["loc"] if str(part)[:1] != "<"]
        name, value = ".".join(parts), value if name else fault["input"]
        reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        reason = next(iter(_words(kind, Annotated)), reason)
        if fault["type"] == "less_than_equal" and fault["ctx"]["le"] > 1:
            reason = f"the limit is {fault['ctx']['le']:,}"
        if isinstance(value, dict) and isinstance(kind, type):
            raise PotfitError(f"{place}{f'{name}: ' * bool(name)}{reason}") from None
        raise PotfitError(f"{place}{name} cannot be {_SHORT.repr(value)}: {reason}") from None
    if isinstance(value, bool) and not isinstance(result, bool):
        raise PotfitError(f"{place}{name} cannot be {value}: a yes or no does not fit here")
    return result


def validated(function: _Function) -> _Function:
    """Validate those arguments whose types are `Annotated` or `Literal`."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*arguments, **options)
        for name, value in bound.arguments.items():
            if _is_checked(kind := signature.parameters[name].annotation):
                bound.arguments[name] = validate(kind, value, name)
        return function(*bound.args, **bound.kwargs)

    return cast(_Function, wrapper)


def validate_fields(instance: Any) -> None:
    """The same for the fields of a dataclass, which may be frozen."""
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if value is not field.default and _is_checked(field.type):
            object.__setattr__(instance, field.name, validate(field.type, value, field.name))


def parsed_by(parse: Callable[[Any], object]) -> pydantic.AfterValidator:
    """Metadata for a value that stays as it was given, if `parse` takes it."""

    def check(value: Any) -> Any:
        try:
            if value is not None:
                parse(value)
        except (PotfitError, TypeError) as error:
            raise ValueError(str(error)) from None
        return value

    return pydantic.AfterValidator(check)


_adapter = functools.cache(pydantic.TypeAdapter)


def _is_checked(kind: Any) -> bool:
    return get_origin(kind) in (Annotated, Literal) or any(map(_is_checked, get_args(kind)))


def _spelled(kind: Any, value: Any) -> Any:
    return as_listed(value, _words(kind, Literal))


def _words(kind: Any, origin: Any) -> list[str]:
    """The texts in every `Literal` of a type, or in every `Annotated`."""
    own = [part for part in get_args(kind) if isinstance(part, str)]
    inner = [word for part in get_args(kind) for word in _words(part, origin)]
    return own * (get_origin(kind) is origin) + inner
