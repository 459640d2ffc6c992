name: tests

on:
  push:
    branches: [main]
  pull_request:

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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install the package
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install -e ".[test]"
      # The depot holds Julia, its packages and their compiled code.
      - uses: actions/cache@v4
        with:
          path: ~/.julia
          key: julia-${{ matrix.python }}-${{ hashFiles('pyneuralestimators/juliapkg.json', 'pyneuralestimators/julia/**') }}
          restore-keys: julia-${{ matrix.python }}-
      - name: Install the Julia side through juliapkg
        run: |
          pyneuralestimators setup
          pyneuralestimators doctor
      - run: pytest --require-julia
