"""Files as people have them: of the wrong kind, from a GPU, from an old release, or on a disk that fails."""

import pickle
import pickletools
import resource
import subprocess
import time
import zipfile
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

import cfopt
from support import cf_opt, one_by_one

from .models import BATCH, Flip, Model, rewritten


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
    "ONNX": lambda path, model: path.write_bytes(b"\x08\x0a\x12\x07pytorch"),
    "safetensors": lambda path, model: path.write_bytes((8).to_bytes(8, "little") + b'{"a":{}}'),
    "unknown format": lambda path, model: path.write_text("import torch\n"),
    "mine::neg, which is not loaded": needs_an_operator,
}


COMMANDS = [
    "lower bad.pt2 -o out.pt",
    "lint bad.pt2",
    "graph bad.pt2 -o out.dot",
    "verify bad.pt2 bad.pt2 --args args.pt",
    "run bad.pt2 --args args.pt -o out.pt",
    "emit bad.pt2 --spec f32[2] --format kernel -o out.pt",
    "export bad.pt2 --args args.pt -o out.pt",
]


@pytest.mark.parametrize(
    ("description", "command"),
    [(each, COMMANDS[0]) for each in BAD_FILES]
    + [(each, command) for each in ("git lfs pull", "mine::neg, which is not loaded") for command in COMMANDS[1:]],
)
def test_a_bad_file_gets_one_line(description, command, model, tmp_path):
    BAD_FILES[description](tmp_path / "bad.pt2", model)
    torch.save((BATCH,), tmp_path / "args.pt")
    done = cf_opt(*command.split(), cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.count("\n") <= 1 + command.startswith("lint")
    assert "bad.pt2" in done.stderr and description in done.stderr and not (tmp_path / "out.pt").exists()


def test_a_failed_write_leaves_the_old_output_whole(model, tmp_path):
    (tmp_path / "out.pt").write_text("old")
    before = set(tmp_path.iterdir())
    done = cf_opt(
        model, "-o", tmp_path / "out.pt", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert done.returncode == 2 and "cannot write" in done.stderr
    assert (tmp_path / "out.pt").read_text() == "old" and set(tmp_path.iterdir()) == before


def test_a_kill_while_writing_leaves_the_old_output_whole(tmp_path):
    heavy = Flip()
    heavy.register_buffer("table", torch.zeros(50_000_000))
    torch.jit.script(heavy).save(tmp_path / "in.pt")
    (tmp_path / "out.pt").write_text("old")
    process = subprocess.Popen(["cf-opt", "in.pt", "-o", "out.pt"], cwd=tmp_path)
    counters = Path(f"/proc/{process.pid}/io")
    while int(counters.read_text().split("wchar:")[1].split()[0]) == 0:
        time.sleep(0.001)
    process.kill()
    assert process.wait() == -9
    assert (tmp_path / "out.pt").read_text() == "old"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["in.pt", "out.pt"]


def test_arguments_are_read_without_running_pickled_code(model, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save((Payload(),), tmp_path / "args.pt")
    for command in ["run", model, "-o", "out.pt"], ["verify", model, model], ["export", model, "-o", "out.pt2"]:
        done = cf_opt(*command, "--args", "args.pt", cwd=tmp_path)
        assert done.returncode == 2 and "args.pt" in done.stderr and not (tmp_path / "ran").exists()


def storages(path):
    """The device and the bytes of each storage."""
    found = []
    with zipfile.ZipFile(path) as archive:
        for name in (each for each in archive.namelist() if each.endswith(("/data.pkl", "/constants.pkl"))):
            stack, memo = [], {}
            for code, argument, _ in pickletools.genops(archive.read(name)):
                if code.name == "BINPUT":
                    memo[argument] = stack[-1]
                elif code.name == "BINPERSID":
                    found.append((stack[-3], archive.read(f"{name.removesuffix('.pkl')}/{stack[-4]}")))
                else:
                    stack.append(memo[argument] if code.name == "BINGET" else argument)
    return sorted(found)


def as_if_saved_from(devices, model, path):
    """Gives the storages of each pickle these devices in turn. A GPU's archive differs in nothing else."""

    def edit(name, data):
        if not name.endswith(("/data.pkl", "/constants.pkl")):
            return data
        codes = list(pickletools.genops(data))
        ends = [position for _, _, position in codes[1:]] + [len(data)]
        parts = [data[position:end] for (_, _, position), end in zip(codes, ends, strict=True)]
        for number, at in enumerate(i for i, (code, _, _) in enumerate(codes) if code.name == "BINPERSID"):
            device = devices[number % len(devices)].encode()
            parts[at - (4 if codes[at - 3][0].name == "BINPUT" else 3)] = b"X%b%b" % (
                len(device).to_bytes(4, "little"),
                device,
            )
        return b"".join(parts)

    rewritten(model, path, edit)


class Stateful(Model):
    def __init__(self):
        super().__init__()
        self.tied, self.rows = self.linear.weight, [self.linear.weight.detach()[1], torch.ones(3)]
        self.register_buffer("empty", torch.zeros(0))


@pytest.mark.parametrize("frozen", [False, True])
def test_weights_from_a_gpu_keep_their_devices(frozen, tmp_path):
    script = torch.jit.script(Stateful().eval())
    (torch.jit.freeze(script) if frozen else script).save(tmp_path / "cpu.pt")
    as_if_saved_from(["cuda:7", "cpu", "mps:0"], tmp_path / "cpu.pt", tmp_path / "gpu.pt")
    assert cf_opt("gpu.pt", "-o", "out.pt", "--strict", cwd=tmp_path).returncode == 0
    assert storages(tmp_path / "out.pt") == storages(tmp_path / "gpu.pt")
    assert {"cuda:7", "cpu"} <= {device for device, _ in storages(tmp_path / "out.pt")}
    with torch.no_grad():
        assert_close(torch.vmap(torch.jit.load(tmp_path / "out.pt", "cpu"))(BATCH), one_by_one(script, BATCH))

    torch.save((BATCH,), tmp_path / "args.pt")
    assert cf_opt("verify", "gpu.pt", "out.pt", "--args", "args.pt", cwd=tmp_path).returncode == 0
    assert "models.py:" in cf_opt("lint", "gpu.pt", cwd=tmp_path).stdout
    with pytest.warns(UserWarning, match="using the CPU"):
        assert_close(cfopt.vmap(tmp_path / "out.pt")(BATCH), one_by_one(script, BATCH))


class Recomputes(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.ones(2)

    @torch.jit.export
    def __getstate__(self):
        return self.scale.log(), self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.scale, self.training = state[0].exp(), state[1]

    def forward(self, x: Tensor):
        return x * self.scale


def test_a_device_that_cannot_be_kept_is_an_error(tmp_path):
    torch.jit.script(Recomputes()).save(tmp_path / "cpu.pt")
    as_if_saved_from(["cuda:7"], tmp_path / "cpu.pt", tmp_path / "gpu.pt")
    done = cf_opt("gpu.pt", "-o", "out.pt", cwd=tmp_path)
    assert done.returncode == 2 and "cuda:7" in done.stderr and not (tmp_path / "out.pt").exists()


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("old").glob("*.pt")), ids=lambda path: path.name)
def test_archives_of_older_releases(path, tmp_path):
    batch = torch.tensor([[9.0, 4.0], [-3.0, -1.0], [0.5, 0.25]])
    torch.save([(x,) for x in batch], tmp_path / "args.pt")
    assert "save_old.py:" in cf_opt("lint", path).stdout
    for target in "trace", "vmap":
        assert cf_opt(path, "-o", "out.pt", "--strict", "--for", target, cwd=tmp_path).returncode == 0
        assert cf_opt("verify", path, "out.pt", "--args", "args.pt", cwd=tmp_path).returncode == 0
    with torch.no_grad():
        wanted = one_by_one(torch.jit.load(path), batch)
        assert_close(torch.vmap(torch.jit.load(tmp_path / "out.pt"))(batch), wanted)
        assert_close(cfopt.vmap(path, fullkernel=True)(batch), wanted)
