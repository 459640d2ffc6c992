site_name: pyneuralestimators
theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - toc.follow
nav:
  - index.md
  - Guide:
      - models.md
      - shapes.md
      - training.md
      - uncertainty.md
      - plots.md
      - incomplete.md
      - spatial.md
      - limits.md
  - Worked examples:
      - vignettes/gridded.py
      - vignettes/maps.py
      - vignettes/stations.py
      - vignettes/extremes.py
  - Built-in models:
      - gaussian-process.md
      - extremes-models.md
  - Running it:
      - files.md
      - engines.md
      - clusters.md
  - From R and Julia:
      - porting.md
      - jl.md
      - vignettes/gridded_jl.py
  - Reference:
      - api.md
      - accuracy.md
      - speed.md
      - contributing.md
exclude_docs: |
  figures/
  theme/*.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
hooks:
  - docs/theme/formulas.py
extra_css:
  - theme/manual.css
markdown_extensions:
  - admonition
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
plugins:
  - search
  - mkdocs-jupyter:
      execute: !ENV [RUN_VIGNETTES, true]
      execute_ignore: ["vignettes/gridded_jl.py"]  # It needs Julia.
      allow_errors: false
      cache: false
      include: ["vignettes/*.py"]
  - mkdocstrings:
      handlers:
        python:
          options:
            members: false  # Most methods are not for users. The page names those that are.
            filters: ["!^_"]
            heading_level: 3
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_overloads: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
