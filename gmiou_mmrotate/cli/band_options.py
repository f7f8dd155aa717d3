"""The options that choose bands and scaling, shared by every command that reads scenes."""

from argparse import ArgumentParser, Namespace

from gmiou_mmrotate.dota.bands import PERCENTILES, Bands
from gmiou_mmrotate.errors import GmiouError


def add_band_options(parser: ArgumentParser, note: str | None = None) -> None:
    group = parser.add_argument_group("16-bit and multi-band images", note)
    group.add_argument(
        "--bands",
        type=int,
        nargs="+",
        metavar="N",
        help="the bands for red, green and blue, from 1, or one band for grey "
        "(default: those that the file calls so, else the first three)",
    )
    group.add_argument(
        "--range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the values that become 0 and 255 (default: 8-bit values as they are, others from "
        f"each scene's percentiles {PERCENTILES[0]} and {PERCENTILES[1]})",
    )


def bands_from(args: Namespace) -> Bands:
    try:
        return Bands(args.bands and tuple(args.bands), args.range and tuple(args.range))
    except ValueError as error:
        raise GmiouError(f"--bands and --range: {error}") from None
