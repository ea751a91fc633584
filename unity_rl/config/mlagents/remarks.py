"""What a translation has to say, so that nothing is dropped silently."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from unity_rl.errors import BadInputError, suggest
from unity_rl.settings.section import Key, SectionT, Sources, locate, validate

Remark = tuple[int, str]  # a logging level, and the text


class Remarks:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._said: dict[Remark, None] = {}  # in order, and once each: behaviours repeat what they inherit
        self._lacking: dict[tuple[str, str], None] = {}

    def note(self, text: str) -> None:
        """For what changes only speed or layout."""
        self._said[logging.INFO, f"Note: {text}"] = None

    def warn(self, text: str) -> None:
        """For a likely mistake that mlagents-learn lets pass."""
        self._said[logging.WARNING, text] = None

    def lack(self, key: Key, reason: str) -> None:
        """For what would change the learning, and has no counterpart here."""
        self._lacking[self.name(key), reason] = None

    def name(self, key: Key) -> str:
        """The key with its file and line, under default_settings if a behaviour only inherits it."""
        inherited = ("default_settings", *key[2:])
        if key[0] == "behaviors" and key not in self.sources and inherited in self.sources:
            key = inherited
        return locate(key, self.sources) + ".".join(key)

    def read(self, kind: type[SectionT], values: Any, at: Key) -> SectionT:
        return validate(kind, {} if values is None else values, at, self.sources)

    def read_leniently(self, kind: type[SectionT], values: Any, at: Key) -> SectionT:
        """For the sections in which mlagents-learn overlooks an unknown key."""
        return self.read(kind, self.known_part(kind.model_fields, values, at), at)

    def known_part(self, known: Collection[str], values: Any, at: Key) -> Any:
        if not isinstance(values, Mapping):
            return values
        for key in values:
            if key not in known:
                self.warn(f"{self.name((*at, key))} is unknown and has no effect. {suggest(key, known)}")
        return {key: value for key, value in values.items() if key in known}

    def conclude(self, go_on: bool) -> list[Remark]:
        lacking = [f"{name} is not supported: {reason}." for name, reason in self._lacking]
        if lacking and not go_on:
            them = "them" if len(lacking) > 1 else "it"
            raise BadInputError("\n".join([*lacking, f"Remove {them}, or go on without with --ignore-unsupported."]))
        return [*self._said, *((logging.WARNING, f"{text} Going on without it.") for text in lacking)]
