"""CSV files that a spreadsheet can open safely."""

import codecs
import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from strop._errors import Error

_FORMULA_MARKS = ("=", "+", "-", "@")


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_MARKS)
    return f"'{cell}" if is_formula else cell


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


class CsvLog:
    """A file that rows are added to. One with other columns is refused at once, and left as it is."""

    def __init__(self, path: str, columns: Sequence[str]) -> None:
        self._path, self._columns = os.path.expanduser(path), list(columns)
        self.append([])

    def _order_in(self, data: bytes) -> list[str]:
        """A user may have moved columns, or added some."""
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Error(f"{self._path} is UTF-16, so rows cannot be added to it: save it as UTF-8")
        first = data.decode("utf-8-sig", "replace").strip().splitlines()[0][: csv.field_size_limit()]
        names = [name.strip().lower() for name in next(csv.reader([first], skipinitialspace=True))]
        if missing := [name for name in self._columns if name not in names]:
            cause = "is not separated by commas" if len(names) == 1 else f"has no column '{missing[0]}'"
            raise Error(f"{self._path}: its first line {cause}, so rows cannot be added to it")
        return names

    def append(self, rows: Iterable[Mapping[str, Any]]) -> None:
        try:
            with open(self._path, "a+b") as file:
                file.seek(0)
                data = file.read()
                is_new = not data.decode("utf-8-sig", "replace").strip()
                order = self._columns if is_new else self._order_in(data)
                lines = [[row.get(name) for name in order] for row in rows]
                if lines:
                    ending = "" if is_new or data.endswith((b"\n", b"\r")) else "\r\n"
                    file.write((ending + csv_text([order] * is_new + lines)).encode(errors="replace"))
        except OSError as error:
            raise Error(f"{self._path}: cannot write it: {error.strerror or error}") from error
