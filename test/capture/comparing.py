import contextlib
import io
import warnings

import pytest
import torch
from torch.utils._pytree import tree_map

import cfopt

ROWS = torch.randn(16, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def outcome(function, *args):
    """The result or the exception, the arguments afterwards, and what was warned and printed."""
    args = tree_map(lambda each: each.clone() if isinstance(each, torch.Tensor) else each, args)
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as given, contextlib.redirect_stdout(io.StringIO()) as printed:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except cfopt.Error:
            raise
        except Exception as error:
            result = error
    return result, args, [(each.category, str(each.message)) for each in given], printed.getvalue()


def assert_alike(got, want):
    assert type(got) is type(want), f"{got!r} instead of {want!r}"
    if isinstance(want, torch.Tensor | float):
        torch.testing.assert_close(got, want, equal_nan=True)
    elif isinstance(want, Exception):
        assert str(got) == str(want)
    elif isinstance(want, dict):
        assert_alike(list(got.items()), list(want.items()))
    elif isinstance(want, tuple | list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif hasattr(want, "__dict__") and not callable(want):
        assert_alike(vars(got), vars(want))
    else:
        assert got == want


def assert_compiles(function, twin=None, rows=ROWS, captures=1):
    """`twin` is the oracle, where calls change the function."""
    compiled = cfopt.compile(function)
    for row in rows:
        assert_alike(outcome(compiled, row), outcome(twin or function, row))
    assert compiled._cfopt.function._captures <= captures, compiled.explain()
    return compiled


def _as_tensor(value):
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, float) else torch.as_tensor(value)


def looped(function, rows):
    return tree_map(lambda *leaves: torch.stack([*map(_as_tensor, leaves)]), *(function(row.clone()) for row in rows))


def assert_batches(function, rows=ROWS, **options):
    errors = [outcome(function, row)[0] for row in rows]
    good = torch.stack([row for row, each in zip(rows, errors, strict=True) if not isinstance(each, Exception)])
    batched = cfopt.vmap(function, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.testing.assert_close(batched(good.clone()), looped(function, good), equal_nan=True)
    for error in [each for each in errors if isinstance(each, Exception)][:1]:
        got = outcome(batched, rows)[0]
        assert type(got) is type(error) and str(error) in str(got)


def listed_in(cases):
    """A decorator that collects programs."""
    return lambda function: cases.append(function) or function


def each_of(cases):
    return pytest.mark.parametrize("function", cases, ids=lambda each: each.__name__)
