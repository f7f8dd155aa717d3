import sys

from gmiou_mmrotate.cli import main

if __name__ == "__main__":
    # Spawned workers, such as those of MMRotate's metric, need our mmcv stand-in. They import the
    # main module again only if it does not look like a package's.
    __spec__ = None
    sys.exit(main())
