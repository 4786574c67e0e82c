from nabviz.formats.readers import Candidate
from nabviz.formats.table import Table


def classic_tables(candidate: Candidate) -> list[Table]:
    return []


def tables(file: object, root: object) -> list[Table]:
    return []
