import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

from support import cf_opt, one_by_one

from .models import BATCH, Model


def prints(x: Tensor):
    if x.sum() > 0:
        print(x)
    return x


def test_everything_in_the_archive_survives(model):
    original = torch.jit.load(model)
    assert cf_opt(model, "-o", model).returncode == 0
    extra = {"notes/é.txt": ""}
    lowered = torch.jit.load(model, _extra_files=extra)
    assert extra == {"notes/é.txt": b"\0kept"} and lowered.labels == ["é", "b"]
    assert_close(lowered.state_dict(), original.state_dict())
    with torch.no_grad():
        assert_close(torch.vmap(lowered)(BATCH), one_by_one(original, BATCH))
        assert_close(torch.vmap(lowered.second)(BATCH), BATCH.abs())
    with pytest.raises(torch.jit.Error, match=r'(?s)models.py", line \d+.*not positive'):
        torch.vmap(lowered.checked)(BATCH)


class NoForward(nn.Module):
    @torch.jit.export
    def flip(self, x: Tensor):
        return x if x.sum() > 0 else -x


def quantized():
    return torch.jit.script(torch.ao.quantization.quantize_dynamic(Model(), {nn.Linear}))


@pytest.mark.parametrize("target", ["vmap", "trace"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.jit.freeze(torch.jit.script(Model().eval())),
        lambda: torch.jit.trace(nn.Linear(2, 2), BATCH),
        lambda: torch.jit.script(NoForward()),
        quantized,
    ],
    ids=["frozen", "traced", "no_forward", "quantized"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_kinds_of_module(make, target, tmp_path):
    make().save(tmp_path / "in.pt")
    torch.save([(BATCH,), (-BATCH[:1],)], tmp_path / "args.pt")
    assert cf_opt("lower", "in.pt", "-o", "out.pt", "--for", target, "--strict", cwd=tmp_path).returncode == 0
    assert cf_opt("verify", "in.pt", "out.pt", "--args", "args.pt", cwd=tmp_path).returncode == 0


def test_what_stays_is_a_warning_or_with_strict_an_error(tmp_path):
    torch.jit.script(prints).save(str(tmp_path / "in.pt"))
    strict = cf_opt("lower", "in.pt", "-o", "out.pt", "--strict", cwd=tmp_path)
    assert strict.returncode == 1 and not (tmp_path / "out.pt").exists()
    lenient = cf_opt("lower", "in.pt", "-o", "out.pt", cwd=tmp_path)
    assert lenient.returncode == 0 and (tmp_path / "out.pt").exists()
    assert (
        f"{__file__}:{prints.__code__.co_firstlineno + 1}: warning: not lowered: this branch prints" in lenient.stderr
    )


def test_passes_can_be_chosen_printed_and_timed(model, tmp_path):
    done = cf_opt(model, "-o", tmp_path / "out.pt", "--passes", "simplify", "--print-after-all", "--time-passes")
    assert "# After simplify\ngraph(" in done.stderr and "ms  simplify" in done.stderr
    assert "lift-numbers" not in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--passes", "nope"], "its passes are inline-calls"),
        (["--method", "nope"], "choose one of its methods"),
        (["--strategy", "functional"], "use the trace target"),
        (["--for", "nope"], "--for"),
        (["--load-library", "nope.so"], "cannot load the library nope.so"),
    ],
)
def test_bad_flags(model, tmp_path, flags, message):
    done = cf_opt("lower", model, "-o", tmp_path / "out.pt", *flags)
    assert done.returncode == 2 and message in done.stderr


def test_a_mistyped_command_is_named(model):
    done = cf_opt("lowr", model, "-o", model)
    assert done.returncode == 2 and "no command and no file called `lowr`" in done.stderr


class Recurrent(Model):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 2)


def test_methods_of_pytorchs_layers_that_are_never_called_do_not_count(tmp_path):
    torch.jit.script(Recurrent()).save(tmp_path / "in.pt")
    assert cf_opt("in.pt", "-o", "out.pt", "--strict", cwd=tmp_path).returncode == 0


def test_verify_says_when_every_call_raised(model, tmp_path):
    torch.save((BATCH.double(),), tmp_path / "args.pt")
    said = cf_opt("verify", model, model, "--args", tmp_path / "args.pt").stdout
    assert "Every call raised" in said and "dtype" in said
