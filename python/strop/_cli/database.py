"""`strop db`."""

import argparse
import codecs
import json
import os
import sys
from typing import Any

from strop import _core
from strop._cli.commands import Outcome
from strop._errors import Error
from strop._report import printable, table

_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}  # PowerShell's `>` writes UTF-16


def _file(path: str | None) -> bytes:
    return _core.database_file(os.fsencode(path or ""))


def _records(path: str | None) -> list[_core.Record]:
    """The default database may not exist yet, but one that the user names must."""
    if os.path.exists(_file(path)):
        return _core.Database(_file(path), False).all()
    if path:
        raise Error(f"{os.fsdecode(_file(path))}: there is no such tuning database")
    return []


def _read_lines(path: str) -> list[_core.Record]:
    name = "standard input" if path == "-" else path
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read()
    except OSError as error:
        raise Error(f"{name}: {error.strerror}") from error
    if data.startswith(b"SQLite format"):
        raise Error(f"{name} is a database: add its records with `strop db merge`")
    encoding = _ENCODINGS.get(data[:2], "utf-8")
    try:
        return _core.parse_records(data.decode(encoding))
    except UnicodeDecodeError as error:
        number = len((data[: error.start].decode(encoding, "replace") + ".").splitlines())
        raise Error(
            f"{name}: line {number}: it is not {encoding.upper()} text. Nothing was imported."
        ) from error
    except Error as error:
        raise Error(f"{name}: {error}. Nothing was imported.") from error


def _add(records: list[_core.Record], path: str | None) -> Outcome:
    added = _core.Database(_file(path), True).add(records)
    elsewhere = sum(not record.is_from(_core.processor_name()) for record in records)
    text = f"{added} of {len(records)} records were new"
    if elsewhere:
        text += f"; {elsewhere} are for another processor or version of strop, and are kept but not used here"
    return {"records": len(records), "added": added, "from_elsewhere": elsewhere}, text


def list_(args: argparse.Namespace) -> Outcome:
    kernels: dict[Any, dict[str, Any]] = {}
    for record in _records(args.database):
        line = json.loads(record.json())
        key = {name: line[name] for name in ("kernel", "range", "processor", "isa", "threads", "generator")}
        blank = {
            "task": line["task"],
            "applies_here": record.is_from(_core.processor_name()),
            "measurements": 0,
            "failures": [],
        }
        kernel = kernels.setdefault(
            tuple(key.values()), key | blank | {"schedule": None, "milliseconds": None}
        )
        if line["outcome"] == "chosen":
            kernel.update(schedule=line["schedule"], milliseconds=line["seconds"] * 1e3)
        elif line["outcome"] == "timed":
            kernel["measurements"] += 1
        else:
            kernel["failures"].append({name: line[name] for name in ("outcome", "schedule", "message")})
    rows = [
        (
            printable(k["task"], 56) + (f", free sizes up to {k['range']}" if k["range"] else ""),
            printable(
                f"{k['isa']}, {k['threads']} threads" if k["applies_here"] else "skipped: from elsewhere"
            ),
            str(k["measurements"]),
            str(len(k["failures"])),
            f"{k['milliseconds']:.3g}" if k["milliseconds"] else "",
            printable(k["schedule"] or "", 200),
        )
        for k in kernels.values()
    ]
    header = ("task", "for", "timed", "failed", "ms", "chosen")
    text = table([header, *rows], right_aligned=(2, 3, 4)) if rows else "The tuning database is empty."
    return {"database": os.fsdecode(_file(args.database)), "kernels": list(kernels.values())}, text


def export(args: argparse.Namespace) -> Outcome:
    lines = [record.json() for record in _records(args.database)]
    if args.output == "-":
        return {"records": [json.loads(line) for line in lines]}, "\n".join(lines)
    database = _file(args.database)
    if os.path.exists(args.output) and os.path.exists(database) and os.path.samefile(args.output, database):
        raise Error(f"{args.output} is the database itself")
    try:
        with open(args.output, "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
    except OSError as error:
        raise Error(f"{args.output}: {error.strerror}") from error
    return {"exported": len(lines)}, f"{len(lines)} records were written to {args.output}"


def import_(args: argparse.Namespace) -> Outcome:
    return _add([record for path in args.files for record in _read_lines(path)], args.database)


def merge(args: argparse.Namespace) -> Outcome:
    return _add([record for path in args.others for record in _records(path)], args.database)


def prune(args: argparse.Namespace) -> Outcome:
    has_any = _records(args.database)
    before, after = (
        _core.Database(_file(args.database), True).prune(min(args.keep, 2**31 - 1), args.foreign)
        if has_any
        else (0, 0)
    )
    return {
        "removed": before - after,
        "kept": after,
    }, f"{before - after} records were removed, and {after} kept"
