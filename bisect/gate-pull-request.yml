# Copy to .github/workflows/. Fails a pull request that slows the server by more than the margin.
name: Performance
on: pull_request
permissions:
  contents: read
jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit and its base
      - run: pipx install "$SOURCE"
        env:
          SOURCE: ${{ vars.REGBISECT_SOURCE }} # the git+https:// URL, or a wheel, that you pin
      - name: Compare with the base
        # Exit 3, inconclusive, is common on shared runners, and passes here.
        run: |
          status=0
          regbisect run --repo . --versions HEAD^,HEAD --model synthetic \
            --margin 15% --max-time 10m --check --out results || status=$?
          cat results/report.md >> "$GITHUB_STEP_SUMMARY"
          [ "$status" = 0 ] || [ "$status" = 3 ]
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: regbisect
          path: results/report.zip
