site_name: pyneuralestimators
theme:
  name: material
  font: false
nav:
  - index.md
  - Using it:
      - shapes.md
      - training.md
      - incomplete.md
      - spatial.md
      - uncertainty.md
      - plots.md
      - files.md
      - engines.md
      - clusters.md
      - jl.md
      - porting.md
      - limits.md
  - Vignettes:
      - vignettes/gridded.py
      - vignettes/gridded_jl.py
      - vignettes/maps.py
      - vignettes/stations.py
      - vignettes/extremes.py
  - Models:
      - gaussian-process.md
      - extremes-models.md
  - Benchmarks:
      - accuracy.md
      - speed.md
  - api.md
  - contributing.md
exclude_docs: figures/
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocs-jupyter:
      execute: !ENV [RUN_VIGNETTES, true]
      execute_ignore: ["vignettes/gridded_jl.py"]  # It needs Julia.
      allow_errors: false
      cache: false
      include: ["*.py"]
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            separate_signature: true
            docstring_options:
              warn_missing_types: false
