"""What the doctor says."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Finding:
    kind: str
    behavior: str
    seen: str
    why: str
    fix: str
    sensor: str | None = None
    indices: tuple[int, ...] = ()  # within the sensor, or among the continuous actions
    step: int = 0  # at which it was first said
    harmless: bool = False  # so far: the agent learns in spite of it

    @property
    def key(self) -> tuple[str, str, str | None]:
        return self.kind, self.behavior, self.sensor

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Finding":
        return replace(cls(**data), indices=tuple(data["indices"]))

    def __str__(self) -> str:
        return f"{self.behavior}: {self.seen} {self.why} {self.fix}"


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)  # empty for a sound run or scene
    notes: list[Finding] = field(default_factory=list)  # what may be meant

    @classmethod
    def of(cls, found: list[Finding]) -> "Diagnosis":
        return cls([own for own in found if not own.harmless], [own for own in found if own.harmless])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [
            f"{own.behavior}: {own.seen}\n  Why it matters: {own.why}\n  Change: {own.fix}" for own in self.findings
        ]
        notes = [f"Note: {own.behavior}: {own.seen} That does no harm if it is meant." for own in self.notes]
        return "\n".join([*(lines or ["The doctor found nothing wrong."]), *notes])


def listed(indices: Any) -> str:
    shown = ", ".join(map(str, list(indices)[:8])) + ", ..." * (len(indices) > 8)
    return f"index {shown}" if len(indices) == 1 else f"indices {shown}"
