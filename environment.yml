# micromamba create -f environment.yml, from this folder. pyproject.toml lists the dependencies.
name: vael
channels:
  - conda-forge
dependencies:
  - python=3.11
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev,cluster]
