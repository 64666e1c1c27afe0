"""Branches, loops, containers and writes inside one kernel."""

import pytest
import torch

import cfopt
from runtime.helpers import assert_batches, assert_raises_alike, assert_same, script

KERNELS = {
    "list_length_follows_the_data": """
        parts = [x]
        if x[0] > 0:
            parts.append(x)
        return torch.stack(parts).sum(0)""",
    "shape_follows_the_data": """
        return x[: int(n)].sum()""",
    "reshape_may_or_may_not_copy": """
        m = torch.outer(x, x + 1)
        chosen = m.t() * 1 if x[0] > 0 else m * 1
        chosen.reshape(-1)[1] = 5.0
        return chosen""",
    "carry_changes_dtype_on_a_sure_first_trip": """
        total = torch.zeros([], dtype=torch.int64)
        for i in range(40):
            total = total + x[i % 4]
            if total > 3:
                break
        return total""",
    "carries_swap": """
        a, b = x, x * 2
        for _ in range(int(n)):
            a, b = b, a + 1
        return a, b""",
    "carry_is_a_view_of_itself": """
        m = torch.outer(x, x + 1)
        for _ in range(int(n)):
            m = m.t()
        return m.reshape(-1)""",
    "carry_shrinks_on_each_trip": """
        for _ in range(2):
            x = x[1:] if x[0] > 0 else x[:-1]
        return x""",
    "counter_is_needed_as_a_size": """
        k = 1
        while k < x.size(0) - 1:
            k += 1
            x = x * 2 if x[0] > 0 else x
        return x[:k]""",
    "both_sides_append": """
        parts: List[Tensor] = []
        for i in range(20):
            if x[i % 4] > 0:
                parts.append(x * i)
            else:
                parts.append(-x)
        return torch.stack(parts)""",
    "one_side_sets_an_item": """
        counts = [0, 1]
        if x[0] > 0:
            counts[1] = int(n)
        return counts[0] + counts[1]""",
    "list_of_weights_with_a_break": """
        for w in [x, x + 1, x * 3, x[0]]:
            if (x * w).sum() > 2:
                break
            x = x * w
        return x""",
    "list_is_carried": """
        pair = [x, -x]
        while pair[0].abs().sum() < 20:
            pair = [pair[1] * 2, pair[0] + 1]
        return pair""",
    "dict_and_optional": """
        best: Optional[Tensor] = None
        for i in range(4):
            best = x[i] if best is None else (x[i] if x[i] > best else best)
        assert best is not None
        table = {"best": best, "n": n}
        return table["best"] + table["n"]""",
    "unused_merge_of_two_shapes": """
        y = x
        if x[0] > 0:
            y = x[:2]
            x = x + y.sum()
        return x""",
    "rows_are_swapped_by_index": """
        m = torch.outer(x, x + 1)
        i, j = int(n) % 4, int(x.argmax())
        row = m[i].clone()
        m[i] = m[j]
        m[j] = row
        m[:, i] -= m[:, j]
        return m""",
    "fresh_tensor_is_written_on_each_trip": """
        while x.abs().sum() < 30:
            y = x * 2
            y[0] += 1
            x = y + x
        return x""",
    "argument_is_written_in_a_loop": """
        while x.sum() < n:
            x += 0.5
        return x[0]""",
    "chosen_row_is_written": """
        m = torch.zeros(2, 20)
        row = m[0] if x[0] > 0 else m[1]
        row[int(n)] = x[1]
        return m""",
    "early_return_from_nested_loops": """
        for i in range(int(n)):
            for j in range(i, 4):
                if x[j] * i > 1:
                    return x[j], j
        return x[0], -1""",
    "message_needs_no_translation": """
        if n > 100:
            print(x.nonzero())
            raise ValueError("{} is too large".format(n))
        return x""",
    "no_grad_block": """
        with torch.no_grad():
            y = x * 2 if x[0] > 0 else x
        return y""",
    "write_after_an_uncertain_alias": """
        y = x.clone()
        z = y
        for _ in range(int(n)):
            z = z * 2
        z += 1
        return y + z""",
}

REFUSED = {
    "source_is_written_after_a_merge_in_a_loop": """
        y = x.clone()
        best = y[0]
        for i in range(int(n)):
            if y[i % 4] > best:
                best = y[i % 4]
            y *= 0.5
        return best""",
    "slice_is_cut_short": """
        i = int(n)
        return x[i : i + 2].sum()""",
}


def function_of(body):
    return script(f"    def f(x, n):{body}")


def arguments():
    torch.manual_seed(0)
    return torch.randn(70, 4), torch.randint(0, 7, (70,))


@pytest.mark.parametrize("name", KERNELS)
def test_is_one_kernel(name):
    assert_batches(function_of(KERNELS[name]), *arguments())


@pytest.mark.parametrize("name", REFUSED)
def test_is_right_without_a_kernel(name):
    explanation = assert_batches(function_of(REFUSED[name]), *arguments(), way="")
    assert "Nothing faster" in explanation
    with pytest.raises(cfopt.Refused, match="cannot run as one kernel"):
        cfopt.vmap(function_of(REFUSED[name]), fullkernel=True)(*arguments())


@pytest.mark.parametrize("name", [*KERNELS, *REFUSED])
def test_one_sample(name):
    function = function_of(KERNELS.get(name) or REFUSED[name])
    compiled = cfopt.compile(function, fullkernel=name in KERNELS)
    for x, n in list(zip(*arguments(), strict=True))[:12]:
        ours, theirs = x.clone(), x.clone()
        with torch.jit.optimized_execution(False):
            assert_same((compiled(ours, n), ours), (function(theirs, n), theirs))


def test_the_first_failing_sample_decides_the_error():
    function = function_of("""
        while n != 0:
            assert n > 0, "negative"
            if n > 50:
                raise ValueError("large")
            n = n - 1
        return x[int(x[0])]""")
    x, n = torch.zeros(3000, 4), torch.ones(3000, dtype=torch.int64)
    for row, change in [(2900, (0, -1)), (1700, (9, 1)), (900, (0, 60)), (5, (0, -2))]:
        x[row, 0], n[row] = change
        assert_raises_alike(function, x, n, fullkernel=True)


def test_a_later_error_does_not_cut_short_a_loop_that_waiting_samples_share():
    function = script("""
        def f(x, out, n):
            if x < 0:
                raise ValueError("negative")
            total, i = 0, 0
            while i < int(n):
                j = 0
                while j < int(n):
                    total, j = (total * 3 + j) % 1009, j + 1
                i += 1
            y = x
            while y > 1:
                y = y * 0.99
            out.fill_(total)
            return y""")
    x, out, n, want = torch.ones(128), torch.full([128], -1.0), torch.tensor(500), torch.zeros(())
    function(x[0], want, n)
    x[3], x[64] = 1e3, -1
    with pytest.raises(Exception, match="sample 64"):
        cfopt.vmap(function, (0, 0, None), fullkernel=True)(x, out, n)
    assert out[3] in (-1, want)


def test_fullkernel_names_the_operator_and_line():
    def spectrum(x):
        return torch.linalg.eigvalsh(x) if x[0, 0] > 0 else x[0]

    line = spectrum.__code__.co_firstlineno + 1
    with pytest.raises(cfopt.Refused, match=f"aten::linalg_eigvalsh at .*test_control_flow.py:{line}"):
        cfopt.vmap(spectrum, fullkernel=True)(torch.randn(3, 2, 2))


def test_long_loops_stay_loops():
    function = function_of("""
        for i in range(100000):
            x = x * 0.5 + i
        return x""")
    x, n = arguments()
    assert_same(cfopt.vmap(function, fullkernel=True)(x, n), torch.full_like(x, 2 * 99999 - 2))


@pytest.mark.parametrize("name", ["early_return_from_nested_loops", "rows_are_swapped_by_index", "carries_swap"])
def test_a_file_lowered_for_tracing_is_still_one_kernel(name):
    function = function_of(KERNELS[name].replace("x[j], j", "x[j]").replace("x[0], -1", "x[0]"))
    assert_batches(cfopt.lower(function, target="trace"), *arguments())


def test_the_program_sees_the_callers_grad_mode():
    batched, x = (
        cfopt.vmap(script("def f(x):\n  return x if torch.is_grad_enabled() else -x"), fullkernel=True),
        torch.ones(2),
    )
    assert_same(batched(x), x)
    with torch.no_grad():
        assert_same(batched(x), -x)
