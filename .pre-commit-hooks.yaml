- id: lanewise
  name: lanewise check
  description: Checks the kernels in CUDA C++ files, and in Python files that mention lanewise.
  entry: lanewise check --skip-unrelated
  # The files are imported, so the command needs the project's own environment.
  language: system
  files: \.(py|cu|cuh)$
  require_serial: true
