# Copy to .github/workflows/. It expects cf-opt as a submodule in third_party/cf-opt, and a function of yours,
# here my_package.models:make, that returns a model and its example arguments. Lint runs that function.
name: Lint models

on:
  pull_request:
  push:
    branches: [main]

permissions:
  actions: read # For uploading SARIF from a private repository.
  contents: read
  security-events: write

jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/cfopt
            ~/.cache/ccache
          key: cf-opt-${{ hashFiles('third_party/cf-opt/**') }}
          restore-keys: cf-opt-
      - name: Annotate the findings, and fail if there are any
        run: third_party/cf-opt/dev run cf-opt lint my_package.models:make --format github
      # The last two steps are for code scanning; drop them if the repository does not have it.
      - name: Write SARIF
        if: ${{ !cancelled() }}
        run: third_party/cf-opt/dev run cf-opt lint my_package.models:make --format sarif > cf-opt.sarif || test $? = 1
      - uses: github/codeql-action/upload-sarif@v4
        if: ${{ !cancelled() }}
        with:
          sarif_file: cf-opt.sarif
