from nabviz.formats.readers import Candidate
from nabviz.formats.table import Table


def tables(candidate: Candidate) -> list[Table]:
    return []
