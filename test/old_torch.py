"""Marks for what the oldest supported PyTorch cannot do."""

import pytest
import torch

IS_OLDEST = torch.__version__ < "2.11"


def fails_on_oldest(reason):
    return pytest.mark.xfail(IS_OLDEST, reason=f"PyTorch 2.10 {reason}", strict=True)


def expect_failure_on_oldest(request, reason):
    """For one case of a test."""
    request.applymarker(fails_on_oldest(reason))


NO_ONNX_LOOP = "exports no loop to ONNX"
