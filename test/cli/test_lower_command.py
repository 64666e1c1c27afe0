import pickle
import resource
import runpy
import zipfile

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

from support import cf_opt, one_by_one

BATCH = torch.tensor([[1.0, 2.0], [-1.0, -2.0]])


class Flip(nn.Module):
    def forward(self, x: Tensor):
        return x if x.sum() > 0 else -x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.linear = Flip(), Flip(), nn.Linear(2, 2)
        self.labels = ["é", "b"]

    def forward(self, x: Tensor, scale: float = 2.0):
        return self.second(self.linear(self.first(x))) * scale

    @torch.jit.export
    def checked(self, x: Tensor):
        assert x.sum() > 0, "not positive"
        return x


def prints(x: Tensor):
    if x.sum() > 0:
        print(x)
    return x


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "mödel with spaces.bin"
    torch.jit.script(Model()).save(path, _extra_files={"notes/é.txt": b"\0kept"})
    return path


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
    with pytest.raises(torch.jit.Error, match=r'(?s)test_lower_command.py", line \d+.*not positive'):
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


def rewritten(model, path, edit):
    with zipfile.ZipFile(model) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, edit(name, source.read(name)))


def needs_an_operator(path, model):
    rewritten(
        model, path, lambda name, data: data.replace(b"torch.neg(", b"ops.mine.neg(") if name.endswith(".py") else data
    )


BAD_FILES = {
    "No such file": lambda path, model: None,
    "a folder": lambda path, model: path.mkdir(),
    "empty": lambda path, model: path.touch(),
    "truncated": lambda path, model: path.write_bytes(model.read_bytes()[:2000]),
    "git lfs pull": lambda path, model: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
    "state dict": lambda path, model: torch.save(Model().state_dict(), path),
    "old format": lambda path, model: path.write_bytes(pickle.dumps({}, protocol=2)),
    "torch.export": lambda path, model: torch.export.save(torch.export.export(nn.ReLU(), (BATCH,)), path),
    "ONNX": lambda path, model: path.write_bytes(b"\x08\x0a\x12\x07pytorch"),
    "safetensors": lambda path, model: path.write_bytes((8).to_bytes(8, "little") + b'{"a":{}}'),
    "unknown format": lambda path, model: path.write_text("import torch\n"),
    "mine::neg, which is not loaded": needs_an_operator,
}


@pytest.mark.parametrize("description", BAD_FILES)
def test_a_bad_file_gets_one_line(description, model, tmp_path):
    BAD_FILES[description](tmp_path / "bad.pt2", model)
    done = cf_opt("lower", "bad.pt2", "-o", "out.pt", cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.count("\n") == 1
    assert "bad.pt2" in done.stderr and description in done.stderr and not (tmp_path / "out.pt").exists()


def test_a_failed_write_leaves_the_old_output_whole(model, tmp_path):
    (tmp_path / "out.pt").write_text("old")
    before = set(tmp_path.iterdir())
    done = cf_opt(
        model, "-o", tmp_path / "out.pt", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert done.returncode == 2 and "cannot write" in done.stderr
    assert (tmp_path / "out.pt").read_text() == "old" and set(tmp_path.iterdir()) == before


def test_a_model_past_the_limit_is_refused_before_it_is_inlined(tmp_path):
    source = "def f0(x):\n  return x + 1\n" + "".join(
        f"def f{i}(x):\n  return f{i - 1}(f{i - 1}(x))\n" for i in range(1, 25)
    )
    (tmp_path / "doubling.py").write_text(source)
    torch.jit.script(runpy.run_path(str(tmp_path / "doubling.py"), run_name="doubling")["f24"]).save(
        str(tmp_path / "in.pt")
    )
    done = cf_opt("in.pt", "-o", "out.pt", cwd=tmp_path)
    assert done.returncode == 2 and "past cf-opt's limit" in done.stderr
