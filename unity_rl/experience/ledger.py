"""Keeps the reward parts and events of stored rows, so that a row's reward can be worked out anew when it is drawn."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

from unity_rl.experience.buffer import LEDGER, TrajectoryBuffer
from unity_rl.spec import Array
from unity_rl.steps import INFO_EVENT, NamedColumns, Records, event_key

Kind = Literal["part", "event"]


class Ledger:
    """Says which entry of a buffer's column `LEDGER` holds which reward part or event.

    A name may first appear at any step. The column then gains an entry, which is 0 in all earlier rows.
    """

    def __init__(self, buffer: TrajectoryBuffer, wanted_info: Collection[str] = ()) -> None:
        """Start with no entries. An `info` may have very many numeric keys, so only those in `wanted_info` get one."""
        self._buffer = buffer
        self._wanted_info = {f"{INFO_EVENT}{key}" for key in wanted_info} | set(wanted_info)
        self._entries: dict[tuple[Kind, str], int] = {}
        self.is_complete = True  # false while the buffer may hold rows of a release that kept no ledger

    def names(self, kind: Kind) -> list[str]:
        return [name for its_kind, name in self._entries if its_kind == kind]

    def has_event(self, name: str) -> bool:
        events = self.names("event")
        return event_key(name, events) in events

    def entries_of(self, records: Records) -> Array:
        """Return the records' parts and events as (agents, entries), after making room for any new name."""
        found: dict[int, Array] = {}
        named: dict[Kind, NamedColumns] = {"part": records.reward_parts, "event": records.events}
        for kind, columns in named.items():
            for position, name in enumerate(columns.names):
                is_unwanted = kind == "event" and name.startswith(INFO_EVENT) and name not in self._wanted_info
                if not is_unwanted or (kind, name) in self._entries:
                    found[self._entry_for(kind, name)] = columns.values[:, position]
        entries = np.zeros((len(records), len(self._entries)), np.float32)
        for entry, values in found.items():
            entries[:, entry] = values
        return entries

    def _entry_for(self, kind: Kind, name: str) -> int:
        if (kind, name) not in self._entries:
            self._entries[kind, name] = len(self._entries)
            self._buffer.lengthen(LEDGER, len(self._entries))
        return self._entries[kind, name]

    def part(self, name: str, rows: Array) -> Array | float:
        """Return what each slot of these rows has earned under that name since the row before."""
        return self._read("part", name, rows)

    def event(self, name: str, rows: Array) -> Array | float:
        """Return each slot's count of the event, or else of the `info` key, since the row before."""
        return self._read("event", event_key(name, self.names("event")), rows)

    def _read(self, kind: Kind, name: str, rows: Array) -> Array | float:
        entry = self._entries.get((kind, name))
        return 0.0 if entry is None else self._buffer.columns[LEDGER][rows, :, entry]

    def state(self) -> dict[str, Any]:
        return {"entries": list(self._entries), "is_complete": self.is_complete}

    def load(self, state: Mapping[str, Any] | None) -> None:
        """Take over a checkpoint's entries, before its replay is restored. Earlier releases stored no state."""
        self.is_complete = bool(state and state["is_complete"])
        for kind, name in state["entries"] if state else ():
            self._entry_for(kind, name)
