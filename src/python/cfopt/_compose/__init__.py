"""A call of what `vmap` or `compile` gives, inside PyTorch's compiler, tracers and transforms.

nodes.py      a capture as a function of flat tensors, its batched forms and its gradients
operators.py  such a node as a custom operator, and under torch.func
tape.py       what its forward pass keeps for the backward pass of a compiled graph
routes.py     which of those a call takes, outside Dynamo
jit_trace.py  the one under torch.jit.trace; _export/inline.py has that under torch.export
pausing.py    capture while a tracer is at work
dynamo.py     a call inside Dynamo; mirror.py makes Python objects of its variables, sources.py ties the capture's
              guard to them, and recipes.py lets it build the result
"""
