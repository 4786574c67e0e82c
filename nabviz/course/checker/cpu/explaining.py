"""Deciding whether a launch on the CPU was right, and saying why not to a student."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nabviz.course.checker.cpu.running import ATOMIC, READ, UPDATE, Access, Finding, Outcome
from nabviz.course.checker.guards import Trial

#: Findings that a right kernel can have too. They are blamed only if they change the result.
_DOUBTS = ("unset", "absent lane", "early read", "left early")


class Judgement(NamedTuple):
    outcome: Outcome
    #: What went wrong, or None if the launch was right.
    fault: str | None
    #: What a right launch did that the student should know about.
    remark: str = ""

    @property
    def is_only_slow(self) -> bool:
        """Whether the launch ran out of time with no fault, so that it may be right on a GPU."""
        found = _certain(self.outcome)
        return found is not None and found.kind == "slow"


def judge(trial: Trial, run: Callable[..., Outcome], seconds: float) -> Judgement:
    """Run a launch with `run`, which takes the options of `running.run`, and judge it."""
    words, outcome = _Words(trial, seconds), run()
    fault = _fault(words, outcome, run)
    if not fault and outcome.used_atomics:
        # Only atomics let the order of the threads matter without a race.
        backwards = run(backwards=True)
        if fault := _fault(words, backwards, lambda **how: run(**{"backwards": True} | how)):
            order = (
                "It is right if the threads run from first to last, but not if they run from last "
                "to first. A GPU runs them in any order."
            )
            return Judgement(backwards, f"{fault}\n{order}")
    return Judgement(outcome, fault, "" if fault else words.remark(outcome))


def _certain(outcome: Outcome) -> Finding | None:
    """Return the first finding that is a fault whatever the result."""
    # With __threadfence(), threads can wait for each other in ways that the runtime cannot follow.
    doubts = (*_DOUBTS, "race") if outcome.used_fence else _DOUBTS
    found = next((each for each in outcome.findings if each.kind not in doubts), None)
    write = outcome.first("write outside")
    if found and write:
        # The write says more than a read on its line, or a race in an array that is too small.
        is_same_step = found.kind == "read outside" and found.access[:2] == write.access[:2]
        is_too_small = found.kind == "race" and found.array.row and found.array == write.array
        if is_same_step or is_too_small:
            return write
    return found


def _fault(words: "_Words", outcome: Outcome, run: Callable[..., Outcome]) -> str | None:
    if certain := _certain(outcome):
        # A wild index may itself have come from memory that nobody wrote.
        is_wild = certain.kind in ("read outside", "write outside", "crash")
        doubt = outcome.first("unset", "absent lane", certain.kind)
        if is_wild and doubt and doubt != certain and _certain(run(zeroed=True)) != certain:
            return words.explain(doubt, outcome)
        return words.explain(certain, outcome)
    wrong = words.trial.fault(list(outcome.wholes.values()), reads_were_checked=True)
    if not wrong:
        return None

    def changes_with(**how: bool) -> bool:
        pairs = zip(outcome.wholes.values(), run(**how).wholes.values(), strict=True)
        return not all(np.array_equal(*pair) for pair in pairs)

    race, unset = outcome.first("early read", "race"), outcome.first("unset", "absent lane")
    if race and (changes_with(backwards=True) or changes_with(backwards=False)):
        cause = words.explain(race, outcome)
    elif unset and (unset.array.name in outcome.writers or changes_with(zeroed=True)):
        cause = words.explain(unset, outcome)
    elif "never written" in wrong:
        cause = words.doubled_work(outcome) or words.early_return(outcome)
    else:
        cause = ""
    return f"{wrong.splitlines()[0]}\n{cause}" if cause else wrong


class _Words:
    """The sentences about one launch."""

    def __init__(self, trial: Trial, seconds: float) -> None:
        self.trial, self._seconds = trial, seconds
        self._block_size = int(np.prod(trial.launch.threads))

    def doubled_work(self, outcome: Outcome) -> str:
        """Explain unwritten elements, if the threads that own them wrote other elements."""
        for name, array in self.trial.arrays.items():
            if name in self.trial.poisoned and np.prod(self.trial.launch.blocks) > 1:
                writers = outcome.writers[name][array.inside]
                written, several = writers >= 0, outcome.several[name][array.inside]
                by_last_block = writers[written] >= self.trial.threads - self._block_size
                if (
                    0 < written.sum() < len(written)
                    and several[written].all() & by_last_block.all()
                ):
                    return (
                        "Every block wrote the same elements. threadIdx starts again from 0 in "
                        "each block, so the index must include blockIdx too."
                    )
        return ""

    def early_return(self, outcome: Outcome) -> str:
        """Explain unwritten elements, if some threads ended before a barrier."""
        if not (found := outcome.first("left early")):
            return ""
        return (
            f"Some threads end before the __syncthreads(){_on(found.access)}. Does one of them own "
            "this element? A thread with nothing to read may still have something to write, so "
            "use an if in place of the return."
        )

    def remark(self, outcome: Outcome) -> str:
        if found := outcome.first("left early"):
            return (
                f"Some threads end before the __syncthreads(){_on(found.access)}. Today's GPUs do "
                "not wait for threads that have ended, so this works. The safer habit is to let "
                "every thread reach every barrier."
            )
        found = outcome.first("unset")
        if found and found.array.is_shared:
            return (
                f"It reads {self._element(found)}{_on(found.access)} before any thread has "
                "written it. That does no harm here, because the value is not used."
            )
        for name in () if outcome.used_atomics else self.trial.poisoned:
            several = np.flatnonzero(outcome.several[name][self.trial.arrays[name].inside])
            if len(several):
                others = f" and {len(several) - 1} more elements" if len(several) > 1 else ""
                return (
                    f"But it repeats work: more than one thread wrote {name}[{several[0]}]{others}."
                    " One thread is enough for each element. If there is a grid-stride loop, its "
                    "step must be gridDim.x * blockDim.x."
                )
        return ""

    def explain(self, found: Finding, outcome: Outcome) -> str:
        who, line = self._who(found.access), _on(found.access)
        other = self._who(found.other)
        arrived = f"Only {found.number} of a block's {self._block_size} threads reached"
        every_thread = (
            "A barrier waits for the whole block, so on a GPU this can hang or give wrong results."
        )
        match found.kind:
            case "read outside" | "write outside":
                return self._outside(found)
            case "race" | "early read":
                return self._race(found)
            case "unset":
                return self._unset(found, outcome)
            case "input":
                return (
                    f"It changed its input: {who} wrote to {self._element(found)}{line}.\n"
                    f"Write only to {' and '.join(self.trial.launch.expected)}."
                )
            case "skipped barrier":
                return (
                    f"{arrived} the __syncthreads(){line}. The others, such as {other}, went past "
                    f"it.\n{every_thread} Move it out of the if, or give every thread the same "
                    "number of turns of the loop."
                )
            case "other barrier":
                return (
                    f"{arrived} the __syncthreads(){line}, while {other} waited at another one"
                    f"{_on(found.other)}.\n{every_thread} All threads must reach the same "
                    "__syncthreads(): move it out of the if."
                )
            case "warp waits":
                return (
                    f"It hangs: {who} waits{line} for the threads of its warp in the mask "
                    f"{found.number:#x}, but some of them wait somewhere else.\nEvery thread that "
                    "the mask names must make the same call: move it out of the if."
                )
            case "not in mask":
                return (
                    f"The mask {found.number:#x}{line} leaves out {who}, which makes the call.\n"
                    "A mask has one bit for each thread of the warp. 0xffffffff names all 32."
                )
            case "absent lane":
                return (
                    f"The shuffle{line} gave {who} the value of lane {found.number} of its warp, "
                    "but that thread did not take part.\nLet every thread reach the shuffle, and "
                    "give the spare threads a harmless value, such as 0."
                )
            case "misaligned":
                return (
                    f"A pointer was cast to a wider type: {who} used it{line} at "
                    f"{self._element(found)}.\nOn a GPU, the address of a float4 must be a "
                    "multiple of its 16 bytes, and likewise for other types."
                )
            case "too much shared":
                return (
                    f"It needs {found.number:,} bytes of shared memory, but a block can have only "
                    "49,152 bytes.\nA shared array holds one block's part of the data, not all."
                )
            case "endless":
                return (
                    f"It was still running after {self._seconds:g} s, and was stopped while {who} "
                    f"was near line {found.access.line}.\nIs there an endless loop? Does the "
                    "loop's variable change on every turn, and can its condition become false?"
                )
            case "slow":
                return (
                    f"It is too slow to check on the CPU: after {self._seconds:g} s, threads were "
                    "still taking their turns.\nDoes every thread loop over all the data? Each "
                    "should do only its own part."
                )
            case "division":
                return f"An integer was divided by zero, by {who} near line {found.access.line}."
            case "assert":
                return f"The assert{line} failed in {who}."
        return (
            f"It crashed in {who}, near line {found.access.line}.\nIt used an address far outside "
            "its arrays. Is an index or a pointer unset, or is a local array too small?"
        )

    def _outside(self, found: Finding) -> str:
        array, thread = found.array, found.access.thread
        index, size = found.number // array.element, array.size // array.element
        is_read = found.access.how == READ
        if 0 < 2**32 - index < 2**20:
            cause = (
                "threadIdx and blockIdx are unsigned, so a result below zero becomes a huge "
                "number. Keep the index in an int, and test that it is not negative."
            )
        elif index < -(2**20) or index > size + 2**20:
            cause = "Was the index ever given a value, and is it multiplied by the right size?"
        elif index < 0:
            cause = (
                "In C a negative index does not count from the end, as it does in Python. It "
                "reaches memory before the array, so test for it with an if."
            )
        elif array.is_shared:
            cause = (
                "Each block has its own shared array. Is the array large enough, and is its index "
                "counted within the block, from threadIdx?"
            )
        elif self._is_spare(thread, index, size):
            cause = (
                "The launch has more threads than there is work, and C does not check an index as "
                "Python does. The spare threads must keep out: is a bounds check missing, or is "
                "there a <= where < belongs? The check must come before the array is used."
            )
        else:
            cause = (
                "C does not check an index as Python does. Is a bounds check missing, is there a "
                "<= where < belongs, or is the index made from the wrong variable?"
            )
        shape = f"{array.size // array.row} × {array.row // array.element}" if array.row else size
        return (
            f"It {'read' if is_read else 'wrote'} out of bounds: {self._who(found.access)} "
            f"{'read' if is_read else 'wrote to'} {self._element(found)}{_on(found.access)}, but "
            f"{array.name} has {shape} element{'' if shape == 1 else 's'}.\n{cause}"
        )

    def _is_spare(self, thread: int, index: int, size: int) -> bool:
        is_1d = isinstance(self.trial.launch.threads, int)
        return is_1d and self.trial.threads > size and thread == index

    def _race(self, found: Finding) -> str:
        first, second, element = found.other, found.access, self._element(found)
        did = {READ: "read", ATOMIC: "changed"}
        what = (
            f"{self._who(first)} {did.get(first.how, 'wrote')} {element}{_on(first)}, and "
            f"{self._who(second)} {did.get(second.how, 'wrote')} it{_on(second)}"
        )
        if first.how == second.how == UPDATE:
            return (
                f"Two threads change the same element at once: {what}.\nA step such as += reads "
                "the old value and then writes a new one. If two threads read the same old value, "
                f"one of the changes is lost. atomicAdd(&{found.array.name}[...], value) does both "
                "in one step. Or let only one thread change each element."
            )
        if first.line == second.line and READ not in (first.how, second.how):
            rows = " With no bounds check, a thread past the end of a row writes into the next row."
            is_1d = isinstance(self.trial.launch.threads, int)
            return (
                f"Two threads write different values to the same element: {what}.\nOn a GPU, "
                "either may come last. Give each element to one thread: check the index, and the "
                f"if that chooses who writes.{'' if is_1d else rows}"
            )
        if first.thread // self._block_size != second.thread // self._block_size:
            return (
                f"Two blocks use the same element: {what}.\nBlocks run in any order, and "
                "__syncthreads() waits only for the threads of one block. No block may rely on "
                "what another block writes."
            )
        remedy = "Put a __syncthreads() between the two, where every thread reaches it."
        if first.line == second.line:
            remedy = (
                "If the two belong to different turns of a loop, put a __syncthreads() between the "
                "turns. If they belong to the same turn, read into a variable, call "
                "__syncthreads(), and then write."
            )
        return (
            f"A barrier is missing: {what}, with no __syncthreads() in between.\nThreads do not "
            f"run in step, so on a GPU either of the two may come first. {remedy}"
        )

    def _unset(self, found: Finding, outcome: Outcome) -> str:
        did = "read" if found.access.how == READ else "changed"
        what = f"{self._who(found.access)} {did} {self._element(found)}{_on(found.access)}"
        if not found.array.is_shared:
            return (
                f"It used an output before writing it: {what}.\nAn output does not start at zero. "
                "Add up in a variable of your own, and then write that with =."
            )
        cause = "Give every element a value first, such as 0 for the threads past the end."
        if outcome.first("left early"):
            cause = (
                "Some threads ended before the barrier, so they never wrote their elements. Let "
                "them stay, and write a harmless value such as 0."
            )
        return (
            f"It used shared memory that no thread had written: {what}.\nShared memory does not "
            f"start at zero, but holds whatever was there before. {cause}"
        )

    def _who(self, access: Access) -> str:
        return self.trial.launch.thread_name(access.thread)

    def _element(self, found: Finding) -> str:
        array = found.array
        if array.row and 0 <= found.number < 2**20:
            row, rest = divmod(found.number, array.row)
            return f"{array.name}[{row}][{rest // array.element}]"
        if array.is_shared and array.size == array.element and found.number == 0:
            return array.name
        return f"{array.name}[{found.number // array.element}]"


def _on(access: Access) -> str:
    return f" on line {access.line}" if access.line else ""
