"""Naming a checkpoint on the command line, and the user's own classes in it."""

from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path

from gmiou_mmrotate.errors import GmiouError


def add_checkpoint_arguments(parser: ArgumentParser, kinds: str) -> None:
    parser.add_argument("checkpoint", type=Path, help=kinds)
    add_custom_imports(parser)


def add_custom_imports(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--custom-imports",
        nargs="+",
        default=[],
        metavar="MODULE",
        help="modules of your own that register parts of the model",
    )


def import_custom_modules(args: Namespace) -> None:
    for module in args.custom_imports:
        try:
            import_module(module)
        except ImportError as error:
            raise GmiouError(f"--custom-imports {module}: {error}; is it on PYTHONPATH?") from error
