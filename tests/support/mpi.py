"""Runs a script under Open MPI's real `mpirun`, on this machine only."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: These are environment variables, because Open MPI 4 and 5 spell their flags differently, and both
#: ignore variables that they do not know.
_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Shared memory, without the system call that containers forbid.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_coll": "^hcoll,ucc",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    # No ssh is needed, but Open MPI 4 looks for one.
    "OMPI_MCA_plm_rsh_agent": "false",
    "OPENBLAS_NUM_THREADS": "1",
}


def is_installed():
    if not (shutil.which("mpirun") and find_spec("mpi4py")):
        return False
    version = subprocess.run(["mpirun", "--version"], capture_output=True, text=True, check=False)
    return "Open MPI" in version.stdout or "OpenRTE" in version.stdout


def run(ranks, *arguments, timeout=120):
    """Run Python with `arguments` on `ranks` ranks. A job that hangs ends with the status 124."""
    command = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks), sys.executable]
    with subprocess.Popen(
        [*command, *map(str, arguments)], cwd=ROOT, env=os.environ | _SETTINGS, text=True,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
    ) as job:  # fmt: skip
        try:
            out, err = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.terminate()  # Unlike a kill, this lets mpirun take its ranks with it.
            return subprocess.CompletedProcess(job.args, 124, *job.communicate())
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)
