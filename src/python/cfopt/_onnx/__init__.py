"""cfopt.export_onnx: PyTorch's ONNX exporter, made to keep the state and the checks that it would drop.

rewrites.py      changes to the exported program, before it is converted
translations.py  operators that the exporter lacks or gets wrong
"""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export.graph_signature import OutputKind
from torch.utils import _pytree

from .._errors import Error, LoweringWarning, Refused
from .._export import export
from .._files import replacing

aten = torch.ops.aten


def export_onnx(
    model: Any,
    args: Sequence[Any],
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    *,
    method: str = "forward",
) -> None:
    """Writes what `export` gives to `path`, as an ONNX model. It needs the package onnxscript.

    Its inputs are the tensors among the arguments, and then the state, whose defaults are the present values. Its
    outputs are the tensors of the result, and then the new state in the same order. A failed check is an error of the
    runtime.
    """
    try:
        from . import rewrites, translations
    except ImportError:
        raise Error("ONNX export needs the package onnxscript. Install it with `pip install onnxscript`.") from None
    program = export(model, args, dynamic_shapes, method=method)
    _say_what_is_lost(program)
    rewrites.prepare(program)
    with _quiet():
        program, state = _return_state(program)
    converted = _convert(program, translations.TABLE)
    with _taking_state(converted.model.graph, state, program.state_dict | program.constants), _quiet():
        converted.optimize()
    translations.widen_selects(converted.model)
    with replacing(Path(path)) as written:
        converted.save(written)


def _say_what_is_lost(program: torch.export.ExportedProgram) -> None:
    if lost := [each for each in program._guards_code if ".size()" in each]:
        message = f"the ONNX model does not check these conditions on sizes, which it needs: {'; '.join(lost)}"
        warnings.warn(message, LoweringWarning, stacklevel=3)


def _convert(program: torch.export.ExportedProgram, table: Any) -> Any:
    try:
        with _quiet():
            return torch.onnx.export(program, optimize=False, verbose=False, custom_translation_table=table)
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise Refused(f"cannot be exported to ONNX: {reason}\nRewrite that step, or export to a .pt2 file.") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's notes are about its own workings."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _return_state(program: torch.export.ExportedProgram) -> tuple[torch.export.ExportedProgram, list[str]]:
    """The exporter drops what a program writes, so that becomes its first results. Gives their names too."""
    # It would also take a norm that trains for one that does not.
    norms = [aten._native_batch_norm_legit_functional.default, aten.instance_norm.default]
    table = get_decompositions(norms[:1]) | {norms[1]: torch.export.default_decompositions()[norms[1]]}
    program = program.run_decompositions(table)
    specs, names = program.graph_signature.output_specs, []
    for spec in specs:
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            raise Refused(
                f"cannot be exported to ONNX: it writes to its argument '{spec.target}'. Return a new tensor."
            )
        if spec.kind != OutputKind.USER_OUTPUT:
            names.append(str(spec.target))
            spec.kind, spec.target = OutputKind.USER_OUTPUT, None
    call: Any = program.module_call_graph[0].signature
    call.out_spec = _pytree.tree_structure((0,) * len(specs))
    return program, names


@contextmanager
def _taking_state(graph: Any, names: list[str], values: dict[str, Any]) -> Iterator[None]:
    """Meanwhile the state has no defaults, since the optimiser would take them for constants."""
    import onnx_ir

    written, results = graph.outputs[: len(names)], graph.outputs[len(names) :]
    graph.outputs[:] = results
    inputs = []
    for name, value in zip(names, written, strict=True):
        default = onnx_ir.tensor(values[name].detach().cpu(), name=name)
        is_read = name in graph.initializers
        old = graph.initializers.pop(name) if is_read else onnx_ir.val(name, default.dtype, values[name].shape)
        old.const_value = None
        new = onnx_ir.Value(name=f"{name}.next", type=old.type, shape=old.shape)
        graph.append(onnx_ir.node("Identity", [value], outputs=[new]))
        graph.inputs.append(old)
        graph.outputs.append(new)
        inputs.append((old, default))
    yield
    for old, default in inputs:
        old.const_value = default
        graph.register_initializer(old)
