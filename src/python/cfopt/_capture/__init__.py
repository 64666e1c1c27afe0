"""Captures plain Python as a TorchScript graph, by running its source on stand-ins. See docs/architecture.md.

A call:        function.py, program.py, batches.py, raising.py
A stored one:  stored.py, signatures.py, stored_state.py, for_lint.py
A capture:     attempts.py, session.py; inputs.py (guards); results.py, effects.py, callbacks.py (what comes out)
Syntax:        source.py, frames.py, statements.py, expressions.py, patterns.py
Objects:       calls.py, attributes.py, operators.py, containers.py, dict_order.py, iteration.py
Builtins:      specials.py, torch_specials.py, plain.py; natives.py and watching.py (code that is not followed)
Data:          symbols.py, arithmetic.py, messages.py; paths.py, loops.py, merging.py, forms.py, heap.py (control flow)
Tensors:       tensors.py, tensor_calls.py, indexing.py, recorder.py, probing.py, decompositions.py
Autograd:      gradients.py, func_grad.py, custom_functions.py, captured_backward.py
TorchScript:   scripts.py (inside the program); graph.py, emission.py (the result)
"""
