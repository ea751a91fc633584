"""What every group of settings shares: strictness, number spellings and error messages."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from unity_rl.errors import BadInputError, suggest
from unity_rl.plugins import Plugin

Key = tuple[str, ...]
Sources = Mapping[Key, str]  # where each key was written, such as "ball.yaml, line 3"
AS_GIVEN = ""  # a flag or an argument has no such place
IMPLIED = "As mlagents-learn does it"  # in place of that, for what its file means without saying so
SAMPLERS = ("uniform", "gaussian", "ranges")


def _whole_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a whole number")
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", value):
        raise ValueError("Write thousands without a separator (5000), and a whole number without decimals (5)")
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d_.]+[eE]\+?\d+", value) else value


Whole = Annotated[int, BeforeValidator(_whole_number)]  # `5e5` too
Layers = tuple[Annotated[Whole, Field(ge=1, le=16384)], ...]


def setting(default: Any, meaning: str, *, fixed: bool = False, automatic: bool = False, **limits: Any) -> Any:
    """Declare a setting, with the limits that pydantic's `Field` takes.

    A `fixed` one shapes the networks or what is stored, so it cannot change when a run resumes. For an `automatic`
    one, null means that the trainer chooses the value.
    """
    return Field(default, description=meaning, json_schema_extra={"fixed": fixed, "automatic": automatic}, **limits)


class Section(BaseModel):
    """A group of settings, which is frozen and refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def is_fixed(cls, key: str) -> bool:
        return cls._has_mark(key, "fixed")

    @classmethod
    def is_automatic(cls, key: str) -> bool:
        return cls._has_mark(key, "automatic")

    @classmethod
    def _has_mark(cls, key: str, mark: str) -> bool:
        marks = cls.model_fields[key].json_schema_extra
        return isinstance(marks, dict) and marks.get(mark) is True

    def changed(self, *keys: str) -> list[str]:
        """Return those of the keys whose value is not the default."""
        values = dict(self)
        return [key for key in keys if values[key] != type(self).model_fields[key].default]


SectionT = TypeVar("SectionT", bound=Section)


def validate(kind: type[SectionT], values: Any, at: Key = (), sources: Sources | None = None) -> SectionT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems: dict[Key, str] = {}
        for detail in error.errors():
            inner = _written_part(values, detail["loc"])
            problems.setdefault(at + inner, _explain(kind, at, inner, detail))
        raise BadInputError("\n".join(locate(key, sources) + text for key, text in problems.items())) from None


def overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Return two nested mappings as one. A sampler is one value, so it is replaced whole."""
    merged = dict(below)
    for key, value in above.items():
        is_section = isinstance(value, Mapping) and value.keys().isdisjoint(SAMPLERS)
        merged[key] = overlaid(merged[key], value) if is_section and isinstance(merged.get(key), Mapping) else value
    return merged


def locate(key: Key, sources: Sources | None) -> str:
    """Return a prefix that says where the key, or the nearest section around it, was written."""
    for length in range(len(key), 0, -1):
        if sources and key[:length] in sources:
            place = sources[key[:length]]
            return f"{place}: " if place else ""
    return ""


def _written_part(values: Any, location: tuple[int | str, ...]) -> Key:
    """Return a pydantic location without the names of the union members that it tried."""
    key = []
    for part in location:
        if (isinstance(values, Mapping) and part in values) or (isinstance(values, list) and isinstance(part, int)):
            values = values[part]  # type: ignore[index]
            key.append(str(part))
    return tuple(key)


def _keys_beside(annotation: Any, key: Key) -> list[str]:
    if not (isinstance(annotation, type) and issubclass(annotation, Section)):
        return [name for inner in get_args(annotation) for name in _keys_beside(inner, key)]
    for position, part in enumerate(key[:-1]):
        if part in annotation.model_fields:
            return _keys_beside(annotation.model_fields[part].annotation, key[position + 1 :])
    return list(annotation.model_fields)


def _explain(kind: type[Section], at: Key, key: Key, detail: Mapping[str, Any]) -> str:
    name, given = ".".join(at + key), detail["input"]
    if detail["type"] == "extra_forbidden":
        return f"Unknown setting '{name}'. {suggest(key[-1], _keys_beside(kind, key))} See `unity-rl settings`."
    if detail["type"] == "missing":
        return f"{name} needs '{detail['loc'][-1]}'."
    if detail["type"] in ("model_type", "dict_type"):
        return f"{name or 'The configuration'} should hold 'key: value' pairs, not {given!r:.60}."
    reason = detail["msg"].removeprefix("Value error, ").rstrip(".")
    if isinstance(given, Mapping):
        return f"{name}: {reason}." if name else f"{reason}."
    if isinstance(given, str) and re.fullmatch(r"[-+]?[\d.]*(,[\d.]+)+([eE][-+]?\d+)?", given):
        reason = "Write decimals with a point (0.5), thousands without commas (1000) and lists in brackets ([64, 64])"
    return f"{name} cannot be {given!r:.60}. {reason}."


Plugins = Annotated[
    tuple[Plugin, ...], BeforeValidator(lambda given: [given] if isinstance(given, str | dict) else given)
]
