"""Adapts plain Python to TorchScript, keeping the user's file and lines.

source.py     finds a function's syntax tree and what its free names mean
scopes.py     spells out the private names and the comprehensions' variables in it
rewrite.py    turns that tree into one that TorchScript accepts
names.py      the part of it for free names and calls, as expressions.py is for operators; with units.py and syntax.py
operands.py   the part of it for the types of an operator's operands
aliases.py    tells it whether `+=` could be seen under another name
markers.py    stand-ins that the rewrite leaves for the later steps
repairs.py    learns from TorchScript's complaints which rewrites a function needs
compiler.py   alternates the two until the function or module compiles
modules.py    copies a Module without its tensors, and unfolds weight_norm
numbers.py    gives a number that merges with a tensor that tensor's dtype and shape
masks.py      keeps a mask that meets a Python bool a mask
precision.py  keeps the digits of a float that becomes a tensor
limits.py     checks that a number fits the type that it is given
explain.py    words the error for what is left
"""
