name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  both-engines:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install the package
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install -e ".[test]"
      # The depot holds the Julia packages and their compiled code.
      - uses: actions/cache@v5
        with:
          path: ~/.julia
          key: julia-${{ matrix.python }}-${{ hashFiles('pyneuralestimators/juliapkg.json', 'pyneuralestimators/julia/**') }}
          restore-keys: julia-${{ matrix.python }}-
      - name: Install the Julia side through juliapkg
        run: |
          pyneuralestimators setup --graphs
          pyneuralestimators doctor
      - run: pytest --require-julia
        env:
          PYTHON_JULIACALL_OPTIMIZE: "2" # As users run Julia. The tests' own default is 0, which compiles sooner.

  # When this passes, the ranges in juliapkg.json and julia/Project.toml can grow to the versions that doctor prints.
  newest-versions:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - name: Lift the upper bounds
        run: |
          sed -i -E 's/"~1\.10\.3, ~1\.12"/"1.10.3"/; s/"(=0\.2\.1|0\.[0-9]+\.[0-9]+ - [0-9.]+)"/"0.2 - 0.99"/' \
            juliapkg.json pyneuralestimators/juliapkg.json
          sed -i -E 's/^(Flux|NNlib|NeuralEstimators) = "[=0-9][0-9., =-]*"$/\1 = "0.2 - 0.99"/; s/^julia = .*/julia = "1.10.3"/' \
            pyneuralestimators/julia/Project.toml
      - name: Install the newest of everything
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install -e ".[test]"
          pyneuralestimators setup
          pyneuralestimators doctor
      - run: pytest --require-julia -m julia
