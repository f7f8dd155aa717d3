"""`gmiou export`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from gmiou_mmrotate.cli._checkpoints import add_checkpoint_arguments, import_custom_modules
from gmiou_mmrotate.cli._stack import import_mmrotate


def add_arguments(parser: ArgumentParser) -> None:
    add_checkpoint_arguments(parser, "a file written by gmiou train")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: the checkpoint's name, with .onnx"
    )


def run(args: Namespace) -> None:
    import_mmrotate()
    from gmiou_mmrotate.inference.export import export_onnx

    import_custom_modules(args)
    out = args.out or args.checkpoint.with_suffix(".onnx")
    if out.is_dir():
        out /= f"{args.checkpoint.stem}.onnx"
    signature = export_onnx(args.checkpoint, out)
    print(f"{out}\n" + "\n".join(f"  {name}: {text}" for name, text in signature.items()))
