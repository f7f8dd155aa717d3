import sys

from gmiou_mmrotate.cli import main

if __name__ == "__main__":
    sys.exit(main())
