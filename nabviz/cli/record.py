"""`nabviz record`, which records the experiments of the CUDA course."""

from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer

from nabviz.cli.terminal import Overwrite
from nabviz.errors import one_of
from nabviz.saving import check_writable


def record(
    names: Annotated[
        list[str] | None, typer.Argument(help="Lessons or experiments. By default, all.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="A folder. By default, the one that nabviz reads."),
    ] = None,
    device: Annotated[str, typer.Option(help="cuda or cuda:N.")] = "cuda",
    overwrite: Overwrite = False,
) -> None:
    """Record the CUDA course's experiments on this GPU, for readers who have no GPU."""
    from nabviz.course.experiments import RECORDINGS, Experiment
    from nabviz.course.lessons import LESSONS, gathered

    known, folder = gathered(Experiment), output or RECORDINGS
    wanted = {one_of("lesson or experiment", name, [*LESSONS, *known]) for name in names or LESSONS}
    chosen = [each for each in known.values() if wanted & {each.lesson, each.name}]
    for experiment in chosen:
        check_writable(folder / f"{experiment.name}.json.gz", overwrite)
    for experiment in chosen:
        began = perf_counter()
        experiment.record(folder, device, overwrite)
        print(f"Recorded {experiment.name} in {perf_counter() - began:.1f} s", flush=True)
