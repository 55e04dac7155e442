"""Tests and times strop on this machine's GPU and cores. By default a part takes at most eight minutes."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import checks
import timing

PARTS = {"checks": checks.run, "speed": timing.gpu_speed, "scaling": timing.scaling}
USUAL_SECONDS = 420


def parse():
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("kit-results"), help="the folder for the results")
    parser.add_argument("--seconds", type=float, default=USUAL_SECONDS, help="for each part")
    parser.add_argument("--models", nargs="+", help="to time, named as for `strop bench`")
    parser.add_argument("--batch-size", type=int, default=1, help="of the models that are timed")
    parser.add_argument("--precision", default="fp32", choices=["fp32", "fp16", "bf16"], help="of `speed`")
    parser.add_argument("--tf32", action="store_true", help="let the peers round float32 factors to TF32")
    parser.add_argument("--max-autotune", action="store_true", help="let Inductor search, for a few models")
    parser.add_argument("--stand-in", action="store_true", help="run CUDA on the processor; needs g++")
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {', '.join(unknown)}: choose among {', '.join(PARTS)}")
    return args


def main():
    args = parse()
    args.out = args.out.resolve()
    args.out.mkdir(parents=True, exist_ok=True)
    os.environ |= {"HF_HUB_OFFLINE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    os.environ["OMP_NUM_THREADS"] = "1"  # many processes start at once, and OpenMP's idle threads spin
    if not args.stand_in:
        os.environ["STROP_TEST_GPU"] = "1"
    with tempfile.TemporaryDirectory(prefix="strop-kit-", ignore_cleanup_errors=True) as folder:
        os.environ |= {"STROP_CACHE_DIR": folder, "STROP_TEST_CODE": folder}
        failed = [name for name in args.parts or PARTS if not PARTS[name](args)]
    print(f"The results are in {args.out}.")
    return f"Something failed in: {', '.join(failed)}." if failed else 0


if __name__ == "__main__":
    sys.exit(main())
