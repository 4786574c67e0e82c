# conda env create -f environment.yml && conda activate nabviz && nabviz lab
name: nabviz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - cupy>=14  # With the newest CUDA that the driver takes. docs/install.md says what a V100 needs.
  - cxx-compiler  # It runs students' kernels on the CPU.
  - anywidget>=0.9.18
  - bokeh>=3.8,<4
  - distributed>=2025.1
  - h5netcdf>=1.4
  - h5py>=3.12
  - hdf5plugin>=5
  - iminuit>=2.30
  - ipywidgets>=8.1
  - jinja2>=3.1
  - jupyterlab>=4.3
  - lazy-loader>=0.4
  - numba>=0.61
  - numpy>=2
  - pandas>=2.2
  - pygments>=2.15
  - rich>=14.3
  - scipy>=1.14
  - tomli-w>=1
  - typer>=0.16
  - uproot>=5.7
  - xarray>=2025.8
  - pip
  - pip:
      - --editable .
