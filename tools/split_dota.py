#!/usr/bin/env python
"""`gmiou split`, which also takes the flags and --base-json files of MMRotate's img_split.py."""

import sys

from gmiou_mmrotate.cli import main

if __name__ == "__main__":
    sys.exit(main(["split", *sys.argv[1:]]))
