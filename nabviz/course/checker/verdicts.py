"""What a check found, as text and as HTML."""

from dataclasses import dataclass
from html import escape

_WORDS = {True: "passed", False: "not yet", None: "not run"}
_COLOURS = {True: "#009E73", False: "#D55E00", None: "#888888"}


@dataclass(frozen=True, repr=False)
class Verdict:
    exercise: str
    #: None where the kernel could not be run, and nothing was found against it.
    passed: bool | None
    #: What happened, and on further lines what may have caused it.
    message: str
    #: The compiler's words, a declaration to copy, or what the kernel printed.
    verbatim: str = ""

    def __bool__(self) -> bool:
        return bool(self.passed)

    def __repr__(self) -> str:
        return f"{self.exercise}: {_WORDS[self.passed]}. {self.message}\n{self.verbatim}".rstrip()

    def _repr_html_(self) -> str:
        box = f"border-left: 4px solid {_COLOURS[self.passed]}; padding: 4px 10px; line-height: 1.5"
        code = "margin: 6px 0 0; white-space: pre; overflow: auto; max-height: 24em"
        # The classes keep MathJax from taking a pair of dollar signs for a formula.
        return (
            f'<div class="nabviz-verdict tex2jax_ignore mathjax_ignore" style="{box}">'
            f"<b>{escape(self.exercise)}: {_WORDS[self.passed]}.</b> "
            + "<br>".join(map(escape, self.message.splitlines()))
            + f'<pre style="{code}">{escape(self.verbatim)}</pre>' * bool(self.verbatim)
            + "</div>"
        )
