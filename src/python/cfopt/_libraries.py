"""Loads libtorch, which _native links to, once it is known to be the release that _native was compiled for."""

import importlib

from _cfopt_install import matching_torch

matching_torch()
importlib.import_module("torch")
