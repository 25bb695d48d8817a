# conda env create -f environment.yml && conda activate tarebook
name: tarebook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - -c requirements.lock
      - -e .[all]
