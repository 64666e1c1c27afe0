"""Captures plain Python as a TorchScript graph, by running its source on stand-ins. docs/architecture.md has the design.

Running it:      function.py (a call), program.py, batches.py, raising.py; stored.py and sizes.py for cfopt.capture
Capturing it:    attempts.py, session.py; inputs.py (guards); results.py, effects.py, callbacks.py (what comes out)
Python:          source.py, frames.py, statements.py, expressions.py, patterns.py, calls.py, attributes.py,
                 operators.py, containers.py, iteration.py; specials.py and plain.py (builtins); natives.py (C code)
Data:            symbols.py, arithmetic.py, messages.py; paths.py, loops.py, merging.py, heap.py (control flow)
Tensors:         tensors.py, tensor_calls.py, indexing.py, recorder.py, probing.py, decompositions.py;
                 gradients.py, custom_functions.py; scripts.py
The graph:       graph.py, emission.py
"""
