"""Puts programs through forms, and keeps the score."""

import re
import warnings
from collections import Counter, defaultdict
from typing import NamedTuple

import torch

import cfopt

from .forms import FORMS, Subject
from .lint_forms import FALSE_FINDING, LOUD_MISS, NOT_REACHED, Misjudged
from .oracle import Difference, NotApplicable, message_of, oracle_for

RIGHT, REFUSED, SKIPPED, KNIFE_EDGE, WRONG = "right", "refused", "not applicable", "knife edge", "WRONG"
MOST_FALSE_FINDINGS = 0.02
MERGES_TWO_DTYPES = re.compile(
    r"differ in dtype|cannot be stacked|dtype (Int|Long) and shape (\[[^]]*\]).* dtype (?!\1)(Int|Long) and shape \2"
)


class IllTyped(RuntimeError):
    """The generator's fault: the interpreter gives no answer for the program."""


class Verdict(NamedTuple):
    status: str
    cause: str = ""  # The same for failures of one kind.
    detail: str = ""


def _without_particulars(text):
    return re.sub(r"\[[\d, ]*\]|-?\d+", "N", text)[:110]


def _first_reason(refusal):
    lines = [line for line in refusal.strip().splitlines() if not line.endswith(":")]
    return re.sub(r"^\S*:\d+(:\d+)?: ", "", lines[0] if lines else refusal)


def _check(form, subject):
    try:
        FORMS[form](subject)
    except NotApplicable:
        return Verdict(SKIPPED)
    except cfopt.Refused as refusal:
        return Verdict(REFUSED, _without_particulars(_first_reason(str(refusal))), str(refusal))
    except Misjudged as error:
        status, cause, detail = error.args
        return Verdict(status, _without_particulars(cause), detail)
    except Difference as difference:
        return Verdict(WRONG, difference.aspect, str(difference))
    except Exception as error:
        if MERGES_TWO_DTYPES.search(message_of(error)) and subject.program.may_merge_two_int_dtypes:
            return Verdict(REFUSED, "the paths give tensors that differ in dtype", message_of(error))
        return Verdict(WRONG, _without_particulars(message_of(error)), f"raised {message_of(error)}")
    return Verdict(RIGHT)


def judge(program, forms, lower=None):
    """A Verdict for each form. Raises if the program itself is at fault."""
    with warnings.catch_warnings(), torch.jit.optimized_execution(False), torch.no_grad():
        warnings.simplefilter("ignore")
        try:
            subject = Subject(oracle_for(program), lower)
        except (RuntimeError, SyntaxError, torch.jit.frontend.FrontendError) as error:
            raise IllTyped(f"this program does not script:\n{program}") from error
        if not subject.oracle.is_sound:
            raise IllTyped(f"this program is not well typed:\n{program}")
        verdicts = {form: _check(form, subject) for form in forms}
        # Rounding may flip a branch. That is excused only for a sample on which the interpreter is as fickle.
        suspects = [form for form, verdict in verdicts.items() if verdict.cause in ("results", "inputs", "gradients")]
        if suspects and (steady := subject.oracle.without_knife_edges()):
            for form in suspects:
                if _check(form, Subject(steady, lower)).status == RIGHT:
                    verdicts[form] = Verdict(KNIFE_EDGE)
    return verdicts


def is_sound(program):
    try:
        return judge(program, []) == {}
    except RuntimeError:
        return False


def fails_like(program, form, cause, lower=None):
    try:
        verdict = judge(program, [form], lower)[form]
    except RuntimeError:  # An edit that the shrinker tried broke the program.
        return False
    return verdict.status in (WRONG, FALSE_FINDING, LOUD_MISS) and verdict.cause == cause


class Score:
    def __init__(self):
        self.counts = defaultdict(Counter)
        self.refusals = Counter()
        self.failures = defaultdict(list)  # (form, cause): seeds
        self.misjudged = defaultdict(list)  # The same, for lint's false findings and loud misses.

    def add(self, seed, verdicts):
        for form, verdict in verdicts.items():
            self.counts[form][verdict.status] += 1
            if verdict.status == WRONG:
                self.failures[form, verdict.cause].append(seed)
            elif verdict.status in (FALSE_FINDING, LOUD_MISS):
                self.misjudged[form, verdict.cause].append(seed)
        self.refusals.update({verdict.cause for verdict in verdicts.values() if verdict.status == REFUSED})

    @property
    def has_too_many_false_findings(self):
        judged = [(counts[FALSE_FINDING], counts.total() - counts[SKIPPED]) for counts in self.counts.values()]
        return any(false and false >= MOST_FALSE_FINDINGS * total for false, total in judged)

    def __str__(self):
        columns = [RIGHT, REFUSED, SKIPPED, KNIFE_EDGE, WRONG]
        columns += [FALSE_FINDING, LOUD_MISS, NOT_REACHED] * any(form.startswith("lint") for form in self.counts)
        lines = [f"{'form':26}" + "".join(f"{column:>16}" for column in columns)]
        for form, counts in self.counts.items():
            cells = [f"{counts[column]} ({counts[column] / counts.total():.1%})" for column in columns]
            lines.append(f"{form:26}" + "".join(f"{cell:>16}" for cell in cells))
        lines += [f"refused {count} times: {cause}" for cause, count in self.refusals.most_common(12)]
        for (form, cause), seeds in sorted(self.misjudged.items(), key=lambda each: -len(each[1])):
            lines.append(f"misjudged {len(seeds)} times in {form}: {cause} (seeds {' '.join(map(str, seeds[:5]))})")
        alike = defaultdict(list)
        for (form, cause), seeds in self.failures.items():
            alike[cause, len(seeds), " ".join(map(str, seeds[:5]))].append(form)
        for (cause, count, seeds), forms in alike.items():
            lines.append(f"WRONG {count} times in {', '.join(forms)}: {cause} (seeds {seeds})")
        return "\n".join(lines)
