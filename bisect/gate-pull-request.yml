# Copy this to .github/workflows/. It fails a pull request that is slower by more than the margin.
name: Performance
on: pull_request
permissions:
  contents: read
  pull-requests: write
env:
  # A fork's pull request gets none of the repository's variables, so the source must stand here.
  SOURCE: "" # Pin regbisect's git+https:// URL or a wheel.
  # Name a benchmark that prints its timing last, such as ./bench.sh. Without one, a server is measured.
  COMMAND: ""
jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # These are the merge commit and its base.
          persist-credentials: false
      - run: pipx install "${SOURCE:?Fill it in at the top of this workflow.}"
      - name: Compare with the base
        # Noise is common on shared runners, and passes here. Any other reason for exit 3 fails.
        run: |
          work=(--model synthetic)
          [ -z "$COMMAND" ] || work=(--command "$COMMAND")
          status=0
          regbisect run --repo . --versions HEAD^,HEAD "${work[@]}" \
            --margin 15% --max-time 10m --check --out "$RUNNER_TEMP/results" || status=$?
          cat "$RUNNER_TEMP/results/report.md" >> "$GITHUB_STEP_SUMMARY"
          [ "$status" = 0 ] || [ "$(jq -r .conclusion.reason "$RUNNER_TEMP/results/result.json")" = noise ]
      - name: Comment with the reason
        # The token of a fork's pull request may not write, so there the summary has to do.
        if: failure() && !github.event.pull_request.head.repo.fork
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          cd "$RUNNER_TEMP/results"
          if [ -e report.md ]; then
            gh pr comment "$NUMBER" --repo "$GITHUB_REPOSITORY" --body-file report.md
          fi
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: regbisect
          path: ${{ runner.temp }}/results/report.zip
