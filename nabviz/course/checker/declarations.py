"""Finding the kernels in CUDA source."""

import re
from typing import NamedTuple

_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_BOUNDS = re.compile(r"__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL = re.compile(r"__global__[\w\s]{1,80}?\b(\w+)\s*\(([^(){};]*)\)\s*\{")


class Declaration(NamedTuple):
    name: str
    #: As written, on one line.
    parameters: str
    is_extern_c: bool
    body: str

    @property
    def names(self) -> list[str]:
        return re.findall(r"(\w+)\s*(?:\[\w*\]\s*)?(?:,|$)", self.parameters)

    def only_assigns(self, array: str) -> bool:
        """Whether every mention of the array is `array[...] =`, so that it is never read."""
        index = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
        return not re.search(rf"(?<![\w.]){array}\b(?!\s*{index}\s*=[^=])", self.body)

    def __str__(self) -> str:
        return f'extern "C" __global__ void {self.name}({self.parameters})'


def kernels_in(source: str) -> dict[str, Declaration]:
    text = _BOUNDS.sub(" ", _COMMENT.sub(lambda match: match[1] or " ", source))
    linked = [
        range(match.start(), _closing(text, match.end()) if match[1] else match.end() + 1)
        for match in re.finditer(r'extern\s*"C"\s*(?:(\{)|void\s+)?', text)
    ]
    return {
        match[1]: Declaration(
            match[1],
            " ".join(match[2].split()),
            any(match.start() in span for span in linked),
            text[match.end() : _closing(text, match.end())],
        )
        for match in _KERNEL.finditer(text)
    }


def _closing(text: str, start: int) -> int:
    """Where the brace that opens just before `start` is closed."""
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        if (depth := depth + (1 if brace[0] == "{" else -1)) == 0:
            return brace.start()
    return len(text)
