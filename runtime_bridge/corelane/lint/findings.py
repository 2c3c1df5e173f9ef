"""What `corelane lint` reports."""

from dataclasses import dataclass
from enum import StrEnum

from corelane.ir.location import Location


class Severity(StrEnum):
    """How much a finding matters, from least to most."""

    NOTE = "note"
    """It may cost time."""

    WARNING = "warning"
    """It will cost time, or the program may not load."""

    ERROR = "error"
    """The results would be wrong."""

    def reaches(self, threshold: "Severity") -> bool:
        """Whether it is at least as severe."""
        return list(Severity).index(self) >= list(Severity).index(threshold)


@dataclass(frozen=True)
class Finding:
    """Something that a device would do badly, and what to change."""

    kind: str
    """Such as "overflow" or "dynamic shape"."""

    severity: Severity
    """How much it matters."""

    subject: str
    """The op, the constant or the argument."""

    location: Location
    """Its source line. An argument has none."""

    problem: str
    """What is wrong."""

    advice: str
    """What to change."""

    count: int = 1
    """How many ops of that line have this problem."""

    def __str__(self) -> str:
        where = f"{self.subject} at {self.location}" if any(self.location) else self.subject
        times = f" ({self.count} times)" if self.count > 1 else ""
        return f"{where}: {self.problem}{times}. {self.advice}."
