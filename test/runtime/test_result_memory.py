"""Large results take the memory of earlier ones that were freed."""

import io
import multiprocessing

import pytest
import torch

import cfopt

LARGE = 3 << 20


def magnitude(x):
    if x < 0:
        return -x
    return x


batched = cfopt.vmap(magnitude, fullkernel=True)


def test_memory_is_used_again_only_once_nothing_holds_it():
    ones = torch.ones(LARGE)
    first = batched(-ones)
    place, view = first.data_ptr(), first[5:].numpy()
    del first
    second = batched(2 * ones)
    assert second.data_ptr() != place and (view == 1).all()
    del view
    third = batched(-3 * ones[100:])
    assert third.data_ptr() == place and (third == 3).all() and (second == 2).all()


def test_a_larger_result_does_not_take_a_smaller_ones_memory():
    for count in range(LARGE, 2 * LARGE, LARGE // 12):
        x = torch.arange(float(count))
        assert torch.equal(batched(-x), x)


@pytest.mark.parametrize(
    ("count", "mebibytes", "kept"), [(3, 4, 12), (20, 1, 16), (3, 100, 200), (1, 260, 0), (1, 0.25, 0)]
)
def test_how_much_is_kept(count, mebibytes, kept):
    x = torch.ones(1).expand(int(mebibytes * 2**18))
    cfopt.release_memory()
    results = [batched(x) for _ in range(count)]
    results.clear()
    assert (cfopt.release_memory(), cfopt.release_memory()) == (kept << 20, 0)


def test_a_large_result_is_an_ordinary_tensor():
    x = torch.arange(float(LARGE))
    assert torch.equal(batched(x).resize_(2 * LARGE)[:LARGE], x)
    assert torch.equal(batched(x).share_memory_(), x)
    assert torch.equal(torch._lazy_clone(result := batched(x)).add_(1), result + 1)
    result.untyped_storage().resize_(0)
    torch.save(batched(x), saved := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(saved.getvalue())), x)
    with torch.inference_mode():
        assert batched(x).is_inference()


def test_a_forked_child_may_free_its_parents_result():
    x = -torch.ones(LARGE)
    results = [batched(x)]

    def child():
        results.clear()
        assert (batched(x).numpy() == 1).all()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
