"""What a finished recording holds."""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .workshop import output_of

EVENT_TABLES = ("api_calls", "kernels", "copies")


@dataclass(frozen=True)
class Run:
    latchprof: Path
    path: Path

    def report(self) -> dict[str, Any]:
        text = output_of([self.latchprof, "report", "--format", "json", self.path])
        report: dict[str, Any] = json.loads(text)
        return report

    def converted(self, path: Path) -> Run:
        """A copy whose files are encoded as a recorder's are."""
        output_of([self.latchprof, "export", self.path, "--to", "run", "-o", path])
        return Run(self.latchprof, path)

    def bytes(self) -> int:
        files = (path for path in self.path.rglob("*") if path.is_file())
        return sum(file.stat().st_size for file in files)

    def remove(self) -> None:
        shutil.rmtree(self.path)


def events(report: dict[str, Any], *tables: str) -> int:
    """How many rows the report counted in `tables`, or in all the tables of events."""
    return sum(
        row["calls"] for table in tables or EVENT_TABLES for row in report[table]
    )
