"""The names that tie each experiment to its recording and to the function that measures it."""

import ast

from nabviz.course.experiments import RECORDINGS, Experiment
from nabviz.course.lessons import gathered

EXPERIMENTS = gathered(Experiment)


def test_each_experiment_has_a_recording_of_every_position():
    assert {path.name for path in RECORDINGS.iterdir()} == {f"{n}.json.gz" for n in EXPERIMENTS}
    for experiment in EXPERIMENTS.values():
        for positions in experiment.every_position():
            assert experiment.run("cpu", **positions).values


def test_each_experiment_has_its_function():
    """The source is parsed, because importing it needs a GPU."""
    for name, experiment in EXPERIMENTS.items():
        source = (RECORDINGS.parent / experiment.lesson / "cuda.py").read_text("utf-8")
        functions = {f.name: f for f in ast.parse(source).body if isinstance(f, ast.FunctionDef)}
        assert set(experiment.knobs) <= {each.arg for each in functions[name].args.args}, name
