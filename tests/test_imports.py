import subprocess
import sys

import nabviz
from tests.support.makers import DATA

OPTIONAL = ["cupy", "bokeh", "ipywidgets", "anywidget", "IPython", "jupyterlab", "distributed"]


def python(script):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, nabviz; print(*sys.modules)").split()
    assert not {*OPTIONAL, "numba", "xarray"} & set(loaded)


def test_a_headless_node_processes_and_names_what_the_rest_needs():
    out = python(f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL}))
import nabviz
waves = nabviz.simulate("beta", 5)
print(nabviz.process(waves).device)
for call in (
    lambda: nabviz.process(waves, device="cuda"),
    lambda: nabviz.tune(waves),
    lambda: nabviz.process({str(DATA / "Run1_0.h5")!r}, client="a cluster"),
):
    try:
        call()
    except nabviz.NabvizError as error:
        print(error)
""").splitlines()
    assert out[0].startswith("cpu")
    assert "nabviz[cuda12]" in out[1]
    assert "nabviz[lab]" in out[2]
    assert "nabviz[cluster]" in out[3]


def test_every_public_name_exists():
    assert all(getattr(nabviz, name) for name in nabviz.__all__)


def test_the_command_needs_no_xarray_and_cached_loops_need_no_scipy(tmp_path, device):
    tiled = nabviz.simulate("beta", 20, length=500, output=tmp_path / "tiled.h5", tiled=True)
    for number, path in enumerate([DATA / "Run1_0.h5", *tiled.inputs]):
        command = ["run", str(path), "--device", device, "--overwrite", "-o"]
        script = f"""
import sys
from nabviz.cli import main
try:
    main({[*command, str(tmp_path / f"results{number}")]})
finally:
    print(*sys.modules)
"""
        python(script.replace("results", "warm-up"))
        loaded = set(python(script).split())
        assert nabviz.load(tmp_path / f"results{number}").complete
        assert not {"xarray", "pandas", "scipy.linalg"} & loaded
