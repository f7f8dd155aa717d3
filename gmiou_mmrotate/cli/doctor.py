"""`gmiou doctor`"""

import argparse

from gmiou_mmrotate.cli._probes import examine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(args: argparse.Namespace) -> int:
    broken = False
    for finding in examine():
        print(f"{finding.subject:<16}{finding.state}", flush=True)
        if finding.fix:
            print(f"{'  fix:':<16}{finding.fix}")
            broken = True
    print("\nApply the first fix, then run this again." if broken else "\nNo problems found.")
    return int(broken)
