"""Times every row of docs/performance.md beside its peer, and prints the table.

python -m tools.benchmarks [--device cuda] [--mmcv-ops FOLDER] [--only training ops]
"""

import argparse
import platform
import sys
import traceback
from pathlib import Path

import torch

from gmiou_mmrotate.engine.launch import cores_per_rank
from gmiou_mmrotate.files import write_atomically
from tools.benchmarks import mmcv_ops
from tools.benchmarks.suites import SUITES, measure
from tools.benchmarks.timing import table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=SUITES, default=default)
    parser.add_argument("--only", nargs="+", choices=sorted({*SUITES["cuda"], *SUITES["cpu"]}))
    parser.add_argument(
        "--mmcv-ops",
        type=Path,
        help="where mmcv's own ops are, or are to be, built if the installed mmcv has none",
    )
    parser.add_argument("--out", type=Path, help="a Markdown file for the table")
    args = parser.parse_args()

    if args.mmcv_ops:
        if not mmcv_ops.library_in(args.mmcv_ops).exists():
            mmcv_ops.build(args.mmcv_ops)
        mmcv_ops.use(args.mmcv_ops)
    machine = torch.cuda.get_device_name() if args.device == "cuda" else platform.machine()
    heading = f"{machine}, {cores_per_rank()} cores, torch {torch.__version__}"
    rows, failed = [], []
    for suite in args.only or SUITES[args.device]:
        try:
            for row in measure(suite, args.device):
                print(row, file=sys.stderr, flush=True)
                rows.append(row)
                if args.out:
                    write_atomically(args.out, f"{heading}\n\n{table(rows)}\n")
        except Exception:  # One missing peer should not cost the other suites their run.
            traceback.print_exc()
            failed.append(suite)
    print(f"{heading}\n\n{table(rows)}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
