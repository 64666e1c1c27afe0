"""What `cf-opt` hands to Python: `export`, and `capture` for the lint of a factory."""

import argparse
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from ._errors import Error, Refused
from ._export import export
from ._factory import hand_to_lint
from ._files import replacing
from ._onnx import export_onnx


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cf-opt")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser(
        "export",
        description="Write an ExportedProgram with torch.cond and torch.while_loop, or an ONNX model.",
        epilog="example: cf-opt export model.pt --args args.pt --dynamic 0:0 -o model.pt2",
    )
    command.add_argument("model", metavar="MODEL.pt")
    command.add_argument("--args", required=True, metavar="ARGS.pt", help="torch.save of a tuple of arguments")
    command.add_argument("-o", "--output", required=True, type=Path, metavar="OUT.pt2", help="or OUT.onnx")
    command.add_argument("--method", default="forward")
    command.add_argument("--load-library", action="append", default=[], metavar="FILE", help="of custom operators")
    command.add_argument(
        "--dynamic", action="append", default=[], metavar="ARG:DIM", help="a dimension of an argument that may vary"
    )
    command.set_defaults(run=_export)

    command = commands.add_parser("capture", description="For `cf-opt lint` alone: capture the model of a factory.")
    command.add_argument("factory", metavar="package.module:factory")
    command.add_argument("--folder", required=True, type=Path)
    command.add_argument("--method", default="forward")
    command.add_argument("--dynamic-shapes", action="store_true", help="let every size of the arguments vary")
    command.set_defaults(run=_capture)
    return parser


def _load_arguments(path: str) -> tuple[Any, ...]:
    try:
        loaded = torch.load(path, weights_only=True)
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error
    except (RuntimeError, pickle.UnpicklingError, EOFError, KeyError, IndexError, ValueError) as error:
        raise Error(f"{path}: not a file of tensors and numbers. Write it with torch.save((x, y), path).") from error
    arguments = loaded[0] if isinstance(loaded, list) and loaded else loaded
    if not isinstance(arguments, tuple):
        raise Error(f"{path}: holds a {type(loaded).__name__}, not a tuple. Write it with torch.save((x, y), path).")
    return arguments


def _dynamic_shapes(specifications: list[str], arguments: tuple[Any, ...]) -> Any:
    shapes = list(_pytree.tree_map(lambda _: None, arguments))
    for text in specifications:
        try:
            position, dimension = map(int, text.split(":"))
            arguments[position].size(dimension)
        except (ValueError, IndexError, AttributeError) as error:
            raise Error(f"--dynamic {text}: expected a tensor argument's position and dimension, as in 0:1.") from error
        shapes[position] = (shapes[position] or {}) | {dimension % arguments[position].dim(): torch.export.Dim.DYNAMIC}
    return tuple(shapes) if specifications else None


def _capture(options: argparse.Namespace) -> int:
    return hand_to_lint(options.factory, options.method, options.dynamic_shapes, options.folder)


def _export(options: argparse.Namespace) -> int:
    try:
        for library in options.load_library:
            torch.ops.load_library(library)
        arguments = _load_arguments(options.args)
        shapes = _dynamic_shapes(options.dynamic, arguments)
        if options.output.suffix.lower() == ".onnx":
            export_onnx(options.model, arguments, options.output, shapes, method=options.method)
        else:
            program = export(options.model, arguments, shapes, method=options.method)
            with replacing(options.output) as written, written.open("wb") as file:
                torch.export.save(program, file)
    except (RuntimeError, OSError, ValueError) as error:
        print(f"cf-opt: error: {error}", file=sys.stderr)
        return 1 if isinstance(error, Refused) else 2
    return 0


def main() -> int:
    options = _parser().parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    return options.run(options)


if __name__ == "__main__":
    sys.exit(main())
