"""Advice on the compiler's errors and warnings, for a student who knows Python and not C."""

import re

from nabviz.course.checker.compiling import without_comments

_ONE_INDEX = "An array that is passed to a kernel has one index. Write a[row * columns + column]"
_NO_COMMA = (
    f"C has no a[row, column]. {_ONE_INDEX}. For an array that you declared with two sizes, write "
    "tile[row][column]."
)
_UNKNOWN = r"(?:not declared|undeclared)"
#: Advice on an error, by the words that g++ and clang use. The student's line follows the "\n".
_ON_ERRORS = {
    r"No such file|no include path|file not found": "A kernel needs no #include. The maths "
    "functions and printf are already there.",
    r"invalid preprocessing directive": "In C a comment starts with //, not with #.",
    r"\n.*\bfor\b.*\bin\b(?!\[)": 'In C a loop is written "for (int k = 0; k < n; k++) { ... }".',
    r"\n\s*for\s*\([^;]*,[^;]*\)": "The three parts of a for are separated by semicolons, as in "
    '"for (int k = 0; k < n; k++)".',
    r"\n\W*elif\b": 'In C, elif is written "else if".',
    r"\n\s*def\b|function.definition is not allowed": "Write a helper function above the kernel, "
    'as in "__device__ float twice(float x) { return 2 * x; }".',
    r"'len'": "In C an array does not know its length. The length is one of the parameters.",
    r"'(True|False)'": "In C they are written true and false.",
    r"'print'": r'C prints with printf, as in printf("i = %d\n", i);',
    r"'(np|numpy|math)'": "A kernel has no modules. Call a function by its plain name, such as "
    "sqrtf(x), on one number at a time.",
    r"'std'": "A kernel has no std::. Call the function by its plain name.",
    r"'_?sync_?threads'": "The barrier is written __syncthreads(), with two underscores in front.",
    r"'(min|max)\b.*ambiguous": "Both arguments need the same type: 0 is an int, 0.0f a float.",
    r"expected '}'": "Each { needs its }.",
    r"expected.*\n\W*(?:if|else|while)\b.*:\s*$|expected '\('": "In C a condition stands in round "
    'brackets, and braces replace the colon: "if (i < n) { ... } else { ... }".',
    r"expected (?:',' or )?';'": "Each statement ends with a semicolon. Look at this line and at "
    "the one before it.",
    r"argument of unary '\*'|indirection requires|invalid operands.*\n.*\^": "C has no ** and no "
    "other sign for a power. Write x * x or powf(x, y).",
    r"(?:no match for 'operator|invalid operands).*float[234]": "A float4 has no arithmetic of its "
    "own. Compute with its .x, .y, .z and .w, one at a time.",
    r"return-statement with a value|should not return a value": "A kernel returns nothing. Write "
    "the result into the output array.",
    rf"(?=.*{_UNKNOWN})[^']*'[A-Z_]{{2,}}'": "The macros of the lesson's sources are not set in "
    "this cell. Write the number itself, such as 32.",
    rf"(?=.*{_UNKNOWN})[^']*'(\w+)'.*\n.*\b\1\(": "Check the spelling. This cell cannot call the "
    "functions of other cells or of the widgets. Write a helper above the kernel, with __device__ "
    "in front.",
    _UNKNOWN: 'Check the spelling. A new variable needs its type, as in "int i = 0;", and it '
    "exists only inside the { } in which it was declared.",
    r"(?:for array subscript|subscripted value).*\n.*\]\s*\[": f"{_ONE_INDEX}, not a[row][column].",
    r"'(?:const )?\w+(?: int)?\[.*for array subscript|subscripted value": "A single number has no "
    "index. Only the parameters with a * are arrays.",
    r"array subscript": "An index must be an integer. int(x) turns a float into one.",
    r"read-only|const-qualified": "What is declared const can be read, but not changed.",
    r"variable length|(?:constant|local variable).*\n.*__shared__": "The size of an array must be "
    "a fixed number, such as 256.",
    r"cannot be given a value": 'Let one thread set it, as in "if (threadIdx.x == 0) total = 0;", '
    "and then call __syncthreads().",
    r"(?:matching function|conversion).*\n.*atomic": "An atomic takes the address of an element, "
    "as in atomicAdd(&counts[k], 1).",
    r"\n.*\[[^][()]*,[^][()]*\]": _NO_COMMA,
}
#: Advice on a warning. Such code compiles, but does not do what it would do in Python.
_ON_WARNINGS = {
    r"comma operator.*\n.*\[[^][()]*,": _NO_COMMA,
    r"empty body": "A semicolon straight after an if ends the if, so the next statement always "
    "runs. Remove that semicolon.",
    r"assignment (?:used )?as (?:truth value|a condition)": "= assigns. To compare, use ==.",
    r"X<=Y<=Z|chained comparison": "C cannot chain comparisons. Write a <= x && x < b.",
    r"\n\s*__syncthreads\s*;": "A call needs its brackets: __syncthreads();",
    r"warning: format": "In printf, %d needs an int and %f needs a float. With the wrong letter, "
    "the printed number is wrong.",
    r"is indented": "Indentation means nothing in C. Put { } around the statements that belong to "
    "an if or a loop.",
}
#: Python's // and //=. C takes the rest of the line for a comment.
_FLOOR_DIVISION = re.compile(r"[\w)\]] *//(?:=|.*[;{] *$)")
#: An if or a loop with no braces, and two statements that are indented under it.
_UNBRACED = re.compile(
    r"(?m)^([ \t]*)(?:(?:else +)?if *\(.*\)|(?:for|while) *\(.*\)|else) *\n"
    r"(\1[ \t]+)\w[^{}\n]*; *\n(?: *\n)*\2(?=\w)(?!else\b)"
)


def on_errors(log: str, source: str) -> str:
    """Return advice on the first of the compiler's errors, or "" if there is none."""
    if expected := re.match(r"line (\d+): error: expected", log):
        number = int(expected[1])
        if any(map(_FLOOR_DIVISION.search, source.split("\n")[max(number - 2, 0) : number])):
            return "In C, // starts a comment. Divide with /, as in a / b or a /= 2."
    return _first_match(_ON_ERRORS, "\n".join(log.splitlines()[:2]))


def on_warnings(log: str) -> str:
    """Return a line of advice for each kind of warning that has any."""
    lines: dict[str, str] = {}
    for warning in re.finditer(r"(?m)^line (\d+): warning: .*\n.*", log):
        if advice := _first_match(_ON_WARNINGS, warning[0]):
            lines.setdefault(advice, f"Look at line {warning[1]}. {advice}")
    return "\n".join(lines.values())


def misleading_indentation(source: str) -> str:
    """Warn of missing braces as a compiler would. g++ does not, in code that has a #line."""
    text = without_comments(source)
    if not (match := _UNBRACED.search(text)):
        return ""
    number = text.count("\n", 0, match.end()) + 1
    line = source.split("\n")[number - 1].strip()
    return f"line {number}: warning: this is indented, but is outside the if or loop\n    {line}"


def _first_match(table: dict[str, str], message: str) -> str:
    return next((advice for words, advice in table.items() if re.search(words, message)), "")
