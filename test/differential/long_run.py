"""The long mode:  ./dev run python test/differential --programs 10000 --forms lowering,gradients

Programs run in child processes, so that a crash or an endless loop is one more failure. Exit 1 if any form is wrong,
or if lint has a false finding in 2% of the programs.
"""

import argparse
import multiprocessing
import sys
import time

import torch

from .forms import FORMS, GROUPS, dialect_of, program_for
from .runner import SKIPPED, WRONG, IllTyped, Score, Verdict, fails_like, is_sound, judge
from .shrink import shrink

PROGRAMS_PER_PROCESS = 250  # TorchScript never frees a compiled type.


class Worker:
    """Calls functions in a child process, and starts another when that one dies or hangs."""

    def __init__(self, seconds):
        self.seconds, self.process, self.calls = seconds, None, 0

    def call(self, function, *arguments):
        """The function's result; raises ChildProcessError if the process did not live to give it."""
        if self.process is None or self.calls % PROGRAMS_PER_PROCESS == 0:
            self.stop()
            self.pipe, other_end = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(target=_serve, args=[other_end], daemon=True)
            self.process.start()
            other_end.close()
        self.calls += 1
        self.pipe.send((function, arguments))
        try:
            if self.pipe.poll(self.seconds):
                return self.pipe.recv()
            cause = "did not end"
        except EOFError:
            cause = "crashed"
        self.stop()
        raise ChildProcessError(cause)

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def _serve(pipe):
    while True:
        function, arguments = pipe.recv()
        pipe.send(function(*arguments))


def _judge_if_sound(program, forms):
    try:
        return judge(program, forms)
    except IllTyped:
        return dict.fromkeys(forms, Verdict(SKIPPED))


def judge_apart(worker, program, forms):
    try:
        return worker.call(_judge_if_sound, program, forms)
    except ChildProcessError as error:
        if not worker.call(is_sound, program):  # The generator's fault: the interpreter gives no answer.
            return dict.fromkeys(forms, Verdict(SKIPPED))
        if len(forms) == 1:
            return {forms[0]: Verdict(WRONG, str(error), str(error))}
        return {form: judge_apart(worker, program, [form])[form] for form in forms}


def report_shrunk(worker, seed, form, cause):
    def still_fails(program):
        try:
            if cause in ("crashed", "did not end") and not worker.call(is_sound, program):
                return False  # An edit may make the interpreter itself crash or hang.
        except ChildProcessError:
            return False
        try:
            return worker.call(fails_like, program, form, cause)
        except ChildProcessError as error:
            return str(error) == cause

    small = shrink(program_for(seed, form), still_fails, attempts=25 if cause == "did not end" else 2000)
    print(f"\n{form}: {judge_apart(worker, small, [form])[form].detail[:400]}\n{small}", flush=True)


def parse_forms(text):
    forms = [form for name in text.split(",") for form in GROUPS.get(name, [name])]
    if unknown := set(forms) - set(FORMS):
        raise argparse.ArgumentTypeError(f"no form is called {unknown.pop()!r}")
    return forms


def main():
    groups = "; ".join(f"{group}: {' '.join(forms)}" for group, forms in GROUPS.items())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--forms", type=parse_forms, default=list(FORMS), help=f"forms or groups ({groups})")
    parser.add_argument("--shrink", type=int, default=3, metavar="N", help="shrink the first N kinds of failure")
    parser.add_argument("--timeout", type=float, default=60, help="seconds after which a program counts as endless")
    parser.add_argument("--show", action="store_true", help="print each program and its verdicts")
    options = parser.parse_args()
    torch.set_num_threads(1)

    dialects = dict.fromkeys(map(dialect_of, options.forms))
    kinds = [[form for form in options.forms if dialect_of(form) == dialect] for dialect in dialects]
    worker, score, began = Worker(options.timeout), Score(), time.monotonic()
    for count, seed in enumerate(range(options.seed, options.seed + options.programs), 1):
        programs = [program_for(seed, forms[0]) for forms in kinds]
        verdicts = {}
        for program, forms in zip(programs, kinds, strict=True):
            verdicts |= judge_apart(worker, program, forms)
        score.add(seed, verdicts)
        if wrong := [form for form, verdict in verdicts.items() if verdict.status == WRONG]:
            print(f"seed {seed}: {', '.join(wrong)}: {verdicts[wrong[0]].cause}", file=sys.stderr, flush=True)
        if options.show:
            print(*programs, *(f"{form}: {each.status} {each.detail}" for form, each in verdicts.items()), sep="\n")
        if count % 500 == 0:
            print(f"{count} programs, {sum(map(len, score.failures.values()))} failures", file=sys.stderr, flush=True)
    print(f"{score}\n{options.programs} programs in {time.monotonic() - began:.0f} s", flush=True)
    first_failures = {}
    for (form, cause), seeds in (score.failures or score.misjudged).items():
        first_failures.setdefault(seeds[0], (form, cause))
    for seed, (form, cause) in list(first_failures.items())[: options.shrink]:
        report_shrunk(worker, seed, form, cause)
    worker.stop()
    return 1 if score.failures or score.has_too_many_false_findings else 0
