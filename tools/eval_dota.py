"""Score detections by DOTA's protocol: the same as `gmiou eval`."""

import sys

from gmiou_mmrotate.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
