def check(exercise: str, source: str) -> None:
    raise NotImplementedError


def kernel_magic(line: str, cell: str) -> None:
    raise NotImplementedError
