"""CSV files that a spreadsheet can open safely."""

import codecs
import contextlib
import csv
import fcntl
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from strop._errors import Error
from strop._escaping import for_terminal
from strop._writing import is_stream, write_file

_FORMULA_MARKS = ("=", "+", "-", "@")


def _as_text(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(_FORMULA_MARKS) + for_terminal(cell)


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


@contextlib.contextmanager
def _locked_contents(path: str) -> Iterator[bytes]:
    """Other processes wait meanwhile, so that none replaces the file with one that lacks this one's rows."""
    while True:
        with open(path, "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):  # or it was replaced while we waited
                file.seek(0)
                yield file.read()
                return


class CsvLog:
    """A file that rows are added to. One with other columns is refused at once, and left as it is."""

    def __init__(self, path: str, columns: Sequence[str]) -> None:
        self._path, self._columns = os.path.expanduser(path), list(columns)
        self._is_stream = is_stream(path)
        if self._is_stream:
            write_file(path, csv_text([columns]))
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
        if self._is_stream:
            write_file(self._path, csv_text([row.get(name) for name in self._columns] for row in rows))
            return
        try:
            with _locked_contents(self._path) as data:
                is_new = not data.decode("utf-8-sig", "replace").strip()
                order = self._columns if is_new else self._order_in(data)
                if lines := [[row.get(name) for name in order] for row in rows]:
                    ending = "" if is_new or data.endswith((b"\n", b"\r")) else "\r\n"
                    write_file(self._path, data, ending, csv_text([order] * is_new + lines))
        except OSError as error:
            raise Error(f"{self._path}: cannot write it: {error.strerror or error}") from error
