"""`gmiou test`, under MMRotate's name for it."""

import sys

from gmiou_mmrotate.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
