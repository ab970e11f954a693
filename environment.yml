# conda env create --file environment.yml, from this folder. The versions are those of constraints.txt.
name: sepsis
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[lab]
