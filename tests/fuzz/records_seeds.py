"""Seeds for the fuzzer of exported records: those of a short search, a few to a file."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

import strop
from strop import _core
from support import convolutions

with tempfile.TemporaryDirectory() as folder:
    strop.compile(convolutions(), tune=3, database=folder)
    lines = [record.json() for record in _core.Database(folder.encode(), False).all()]
for first in range(0, len(lines), 3):
    Path(sys.argv[1], f"seed{first}").write_text("\n".join(lines[first : first + 3]))
