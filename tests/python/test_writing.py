"""A file that strop writes is replaced whole or not at all, and a stream is written to."""

import concurrent.futures
import fcntl
import os
import resource
import signal
import stat
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import strop
from strop._cli.main import main
from strop._csv import CsvLog
from strop._writing import write_file
from support import dense_layer, in_own_process, normal

RECORDS = Path(__file__).parents[1] / "stored/records1.jsonl"
OLDER = "a,b\r\n1,2\r\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@in_own_process
def fail_in_every_writer(folder):
    fast, file = strop.compile(dense_layer()[0]), Path(folder, "file")
    profile = fast.profile(normal(2, 24))
    profile.save_html(file)  # which compiles
    assert main(["db", "import", str(RECORDS)]) == 0
    file.write_bytes(OLDER.encode())
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

    def add_a_row(path):
        CsvLog(str(path), ["a", "b"]).append([{"a": "a long name", "b": 3}])

    for write in (fast.save, profile.save_html, profile.save_csv, profile.save_trace, add_a_row):
        with pytest.raises(strop.Error, match="file: cannot write it: File too large"):
            write(file)
    assert main(["db", "export", "-o", str(file)]) == 1


def test_a_write_that_fails_leaves_the_older_file(folder):
    fail_in_every_writer(folder=str(folder))
    assert [file.read_bytes() for file in folder.iterdir()] == [OLDER.encode()]


def test_a_write_that_is_killed_leaves_nothing_after_the_next(folder):
    write_file(folder / "file", "older")
    code = """if True:
        import resource, signal, sys
        from strop._writing import write_file
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        write_file(sys.argv[1], bytes(1000))
    """
    assert subprocess.run([sys.executable, "-c", code, folder / "file"]).returncode == -signal.SIGXFSZ
    write_file(folder / "other", "next")
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"file": "older", "other": "next"}


def test_a_partial_file_is_removed_unless_its_writer_lives(folder):
    for name in ("dead", "alive"):
        (folder / f".strop-partial-{name}").write_text("half")
    with open(folder / ".strop-partial-alive") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        write_file(folder / "file", "whole")
    assert sorted(os.listdir(folder)) == [".strop-partial-alive", "file"]


def test_links_and_permissions_stay(folder):
    (folder / "first").symlink_to("second")
    (folder / "second").symlink_to("../file")
    file, umask = folder.parent / "file", os.umask(0o002)
    try:
        write_file(folder / "first", "new")
    finally:
        os.umask(umask)
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("new", 0o664)
    file.chmod(0o640)
    write_file(folder / "first", "newer")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("newer", 0o640)
    assert all(link.is_symlink() for link in folder.iterdir())


def test_a_folder_and_a_cycle_of_links_are_refused(folder):
    (folder / "cycle").symlink_to("cycle")
    for path, cause in ((folder, "Is a directory"), (folder / "cycle", "Too many levels")):
        with pytest.raises(strop.Error, match=cause):
            write_file(path, "text")
    assert [file.is_symlink() for file in folder.iterdir()] == [True]


def test_an_artifact_goes_through_a_pipe(folder):
    onnx.save(dense_layer()[0], folder / "m.onnx")
    os.mkfifo(folder / "pipe")
    with (
        open(folder / "m.strop", "wb") as copy,
        subprocess.Popen(["cat", folder / "pipe"], stdout=copy) as cat,
    ):
        try:
            assert main(["build", str(folder / "m.onnx"), "-o", str(folder / "pipe")]) == 0
            cat.wait(30)
        finally:
            cat.kill()
    assert (folder / "pipe").is_fifo()
    assert strop.load(folder / "m.strop")(normal(1, 24)).shape == (1, 40)


def test_standard_output_keeps_what_comes_before_and_after(capfd):
    assert main(["db", "import", str(RECORDS)]) == 0
    capfd.readouterr()
    os.write(1, b"before\n")
    assert main(["db", "export", "-o", "/dev/stdout"]) == 0
    CsvLog("/dev/stdout", ["a"]).append([{"a": 1}])
    os.write(1, b"after\n")
    first, *records, title, row, last = capfd.readouterr().out.splitlines()
    assert (first, title, row, last) == ("before", "a", "1", "after")
    assert len(records) == len(RECORDS.read_text().splitlines())


def test_concurrent_writers_of_a_csv_lose_no_row(folder):
    def add(number):
        CsvLog(str(folder / "log"), ["a"]).append([{"a": number}])

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(20)))
    title, *rows = (folder / "log").read_text().split()
    assert (title, sorted(map(int, rows))) == ("a", list(range(20)))
