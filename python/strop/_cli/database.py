"""`strop db`, and the flags that name a tuning database."""

import argparse
import codecs
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from strop import _core
from strop._cli import Outcome, is_same_file
from strop._cli.flag_types import add_json_flag, whole_number
from strop._errors import Error
from strop._report import printable, table
from strop._writing import is_stream, write_file

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # PowerShell's `>` writes UTF-16
_KERNEL_KEYS = ("kernel", "range", "processor", "isa", "threads", "generator")
_LARGEST_INT = 2**31 - 1


def database_file(place: str | None) -> str:
    """The user names a file or a folder, or nothing for the default."""
    return os.fsdecode(_core.database_file(os.fsencode(place or "")))


def records_in(file: str) -> list[_core.Record]:
    """There are none if it does not exist."""
    return _core.Database(os.fsencode(file), False).all() if os.path.exists(file) else []


def _records(place: str | None) -> list[_core.Record]:
    """The default database may not exist yet, but one that the user names must."""
    file = database_file(place)
    if place and not os.path.exists(file):
        raise Error(f"{file}: there is no such tuning database")
    return records_in(file)


def _for_writing(place: str | None) -> _core.Database:
    return _core.Database(os.fsencode(database_file(place)), True)


def _read_lines(path: str) -> list[_core.Record]:
    name = "standard input" if path == "-" else path
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read()
    except OSError as error:
        raise Error(f"{name}: {error.strerror}") from error
    if data.startswith(b"SQLite format"):
        raise Error(f"{name} is a database: add its records with `strop db merge`")
    encoding = "utf-16" if data.startswith(_UTF16_MARKS) else "utf-8"
    try:
        return _core.parse_records(data.decode(encoding))
    except UnicodeDecodeError as error:
        # The dot stands for the bad byte, so that its line counts even if nothing comes before it there.
        number = len((data[: error.start].decode(encoding, "replace") + ".").splitlines())
        raise Error(
            f"{name}: line {number}: it is not {encoding.upper()} text. Nothing was imported."
        ) from error
    except Error as error:
        raise Error(f"{name}: {error}. Nothing was imported.") from error


def _add(records: list[_core.Record], place: str | None) -> Outcome:
    added = _for_writing(place).add(records)
    elsewhere = sum(not record.is_from(_core.processor_name()) for record in records)
    text = f"{added} of {len(records)} records were new"
    if elsewhere:
        text += f"; {elsewhere} are for another processor or version of strop, and are kept but not used here"
    return {"records": len(records), "added": added, "from_elsewhere": elsewhere}, text


def _kernels_of(records: Sequence[_core.Record]) -> list[dict[str, Any]]:
    """What the records say of each kernel. They come oldest first, so the latest choice stays."""
    kernels: dict[tuple[Any, ...], dict[str, Any]] = {}
    for record in records:
        line = json.loads(record.json())
        key = tuple(line[name] for name in _KERNEL_KEYS)
        if key not in kernels:
            kernels[key] = {name: line[name] for name in (*_KERNEL_KEYS, "task")} | {
                "applies_here": record.is_from(_core.processor_name()),
                "measurements": 0,
                "failures": [],
                "schedule": None,
                "milliseconds": None,
            }
        kernel = kernels[key]
        if line["outcome"] == "chosen":
            kernel.update(schedule=line["schedule"], milliseconds=line["seconds"] * 1e3)
        elif line["outcome"] == "timed":
            kernel["measurements"] += 1
        else:
            kernel["failures"].append({name: line[name] for name in ("outcome", "schedule", "message")})
    return list(kernels.values())


def _row_of(kernel: dict[str, Any]) -> tuple[str, ...]:
    sizes = f", dynamic sizes up to {kernel['range']}" if kernel["range"] else ""
    machine = f"{kernel['isa']}, {kernel['threads']} threads"
    return (
        printable(kernel["task"], 56) + sizes,
        printable(machine) if kernel["applies_here"] else "skipped: from elsewhere",
        str(kernel["measurements"]),
        str(len(kernel["failures"])),
        f"{kernel['milliseconds']:.3g}" if kernel["milliseconds"] else "",
        printable(kernel["schedule"] or "", 200),
    )


def _list(args: argparse.Namespace) -> Outcome:
    kernels = _kernels_of(_records(args.database))
    rows = [("task", "for", "timed", "failed", "ms", "chosen"), *map(_row_of, kernels)]
    text = table(rows, right_aligned=(2, 3, 4)) if kernels else "The tuning database is empty."
    return {"database": database_file(args.database), "kernels": kernels}, text


def _export(args: argparse.Namespace) -> Outcome:
    lines = [record.json() for record in _records(args.database)]
    if args.output == "-":
        return {"records": [json.loads(line) for line in lines]}, "\n".join(lines)
    if is_same_file(args.output, database_file(args.database)):
        raise Error(f"{args.output} is the database itself")
    write_file(args.output, "".join(f"{line}\n" for line in lines))
    # A stream may be standard output, where this would follow the records.
    text = "" if is_stream(args.output) else f"{len(lines)} records were written to {args.output}"
    return {"exported": len(lines)}, text


def _import(args: argparse.Namespace) -> Outcome:
    return _add([record for path in args.files for record in _read_lines(path)], args.database)


def _merge(args: argparse.Namespace) -> Outcome:
    return _add([record for path in args.others for record in _records(path)], args.database)


def _prune(args: argparse.Namespace) -> Outcome:
    before = after = 0
    if _records(args.database):  # or opening it for writing would make the file
        before, after = _for_writing(args.database).prune(min(args.keep, _LARGEST_INT), args.foreign)
    removed = before - after
    return {"removed": removed, "kept": after}, f"{removed} records were removed, and {after} kept"


def add_database_flags(parser: argparse.ArgumentParser) -> None:
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--database", metavar="PATH", help="the tuning database (default: in the cache folder)"
    )
    place.add_argument(
        "--work-dir",
        dest="database",
        type=lambda path: os.path.join(path, ""),  # the slash marks a folder that does not exist yet
        metavar="DIR",
        help="a folder for it",
    )


def add_database_commands(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="ACTION")

    def action(
        name: str, function: Callable[[argparse.Namespace], Outcome], summary: str
    ) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = subparsers.add_parser(name, help=summary, description=summary)
        sub.set_defaults(command=function)
        add_database_flags(sub)
        add_json_flag(sub)
        return sub

    action("list", _list, "List the kernels, each with its chosen schedule.")
    export = action("export", _export, "Write all records as JSON Lines.")
    export.add_argument(
        "-o",
        "--output",
        default="-",
        type=os.path.expanduser,
        metavar="FILE",
        help="default: standard output",
    )
    import_ = action("import", _import, "Add exported records: all of them, or none if a line is bad.")
    import_.add_argument("files", nargs="+", metavar="FILE", help="- for standard input")
    merge = action("merge", _merge, "Add the records of other databases.")
    merge.add_argument("others", nargs="+", metavar="OTHER")
    prune = action("prune", _prune, "Remove failures, slow schedules and superseded choices.")
    prune.add_argument(
        "--keep",
        type=whole_number,
        default=8,
        metavar="N",
        help="schedules for each kernel and pair of layouts (default 8)",
    )
    prune.add_argument(
        "--foreign", action="store_true", help="also remove what is from other processors or versions"
    )
