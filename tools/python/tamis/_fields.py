"""Types, from what a program says of them or from its events."""

import dataclasses
import functools
import numbers
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

from ._errors import EventError

T = TypeVar("T")

_KINDS: dict[type, str] = {
    bool: "bool",
    numbers.Integral: "i64",
    numbers.Real: "f64",
    Decimal: "decimal(6)",
    date: "timestamp",
    str: "string",
    bytes: "bytes",
    bytearray: "bytes",
    dict: "json",
    list: "json",
}


class Field(NamedTuple):
    """One part of a type. `type` is spelled as in a schema file, such as "u32" or "decimal(4)"."""

    name: str
    type: str
    optional: bool = False


Definition: TypeAlias = type | Mapping[str, str] | Iterable[Field]


def defined(definition: Definition) -> list[Field]:
    if isinstance(definition, type):
        hints = typing.get_type_hints(definition, include_extras=True)
        return [_annotated(name, hints[name]) for name in _names(definition)]
    if isinstance(definition, Mapping):
        return [Field(name, kind.removesuffix("?"), kind.endswith("?")) for name, kind in definition.items()]
    return [Field(*field) for field in definition]


def inferred(event: object) -> list[Field]:
    """A dataclass tells its fields. One dict cannot show that a key is always there, so all are optional."""
    return defined(type(event)) if dataclasses.is_dataclass(event) else list(_sampled("", as_row(event)))


def as_row(event: object) -> dict[str, Any]:
    if isinstance(event, dict):
        return event
    if dataclasses.is_dataclass(type(event)):
        cls: type = type(event)
        return {name: getattr(event, name) for name in _names(cls)}
    if isinstance(event, Mapping):
        return dict(event)
    raise TypeError(f"an event is a dict or a dataclass's instance, not a {type(event).__name__}")


def maker(into: type[T]) -> Callable[[dict[str, Any]], T]:
    """Fields that the class lacks are left out, so it still fits once the type has grown."""
    fields = [field for field in _fields(into) if field.init]
    names = [field.name for field in fields]
    missing = dataclasses.MISSING
    defaulted = {f.name for f in fields if f.default is not missing or f.default_factory is not missing}

    def make(row: dict[str, Any]) -> T:
        try:
            return into(**{name: row[name] for name in names if name in row or name not in defaulted})
        except KeyError as error:
            raise EventError(f"{into.__name__} needs the field {error}, which the type lacks") from error

    return make


def _fields(cls: type) -> tuple[dataclasses.Field[Any], ...]:
    if not dataclasses.is_dataclass(cls):
        raise TypeError(f"{cls!r} is not a dataclass")
    return dataclasses.fields(cls)


@functools.lru_cache(maxsize=1024)
def _names(cls: type) -> list[str]:
    return [field.name for field in _fields(cls)]


def _kind(cls: object) -> str | None:
    fitting = (kind for base, kind in _KINDS.items() if isinstance(cls, type) and issubclass(cls, base))
    return next(fitting, None)


def _annotated(name: str, hint: object) -> Field:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        field = _annotated(name, args[0])
        return field._replace(type=next((note for note in args[1:] if isinstance(note, str)), field.type))
    if origin in (typing.Union, types.UnionType) and len(args) == 2 and types.NoneType in args:
        return _annotated(name, args[args[0] is types.NoneType])._replace(optional=True)
    if kind := _kind(origin or hint):
        return Field(name, kind)
    kinds = "bool, int, float, Decimal, datetime, str, bytes, dict or list"
    raise TypeError(f"field `{name}` is a {hint}: use {kinds}")


def _sampled(prefix: str, row: dict[str, Any]) -> Iterator[Field]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _sampled(f"{prefix}{name}.", value)
        elif kind := _kind(type(value)):
            yield Field(f"{prefix}{name}", kind, optional=True)
        else:
            raise EventError(f"{value!r:.80} does not tell the type of field `{prefix}{name}`: use `declare`")
