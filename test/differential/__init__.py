"""Compares every form that cf-opt makes of random programs with TorchScript's interpreter. See docs/testing.md."""
