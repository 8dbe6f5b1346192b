# Copy this to .github/workflows/, and set the source of GitHub Pages to GitHub Actions. It fails on
# the night that finds a new slowdown, and keeps its history on the branch `performance`.
name: Nightly performance
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: The number of an alert to accept, in place of a step
permissions:
  contents: write
  pages: write
  id-token: write
concurrency: performance
env:
  COMMAND: "" # Name your benchmark, such as ./bench.sh, or leave this empty to measure a server.
jobs:
  watch:
    runs-on: ubuntu-latest
    environment: github-pages
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # A search may build any commit since the anchor.
      - run: pipx install "$SOURCE"
        env:
          SOURCE: ${{ vars.REGBISECT_SOURCE }} # Pin a git+https:// URL or a wheel here.
      - name: Open the history
        run: |
          if git rev-parse --quiet --verify origin/performance; then
            git worktree add --detach "$RUNNER_TEMP/history" origin/performance
          else
            git worktree add --detach "$RUNNER_TEMP/history"
            git -C "$RUNNER_TEMP/history" switch --orphan performance
          fi
      - name: Take a step
        env:
          ACCEPT: ${{ inputs.accept }}
        run: |
          work=(--model synthetic)
          [ -z "$COMMAND" ] || work=(--command "$COMMAND")
          [ -z "$ACCEPT" ] || work=(--accept "$ACCEPT")
          regbisect watch --history "$RUNNER_TEMP/history" --repo . --branch "$GITHUB_REF_NAME" \
            "${work[@]}" --check --out "$RUNNER_TEMP/results"
      - name: Keep the history
        if: ${{ !cancelled() }}
        run: |
          cd "$RUNNER_TEMP/history"
          cat site/index.md >> "$GITHUB_STEP_SUMMARY"
          git add --all
          git diff --cached --quiet ||
            git -c user.name=regbisect -c user.email=regbisect@example.invalid commit -m "Add a night"
          git push origin HEAD:refs/heads/performance
      - uses: actions/upload-pages-artifact@v3
        if: ${{ !cancelled() }}
        with:
          path: ${{ runner.temp }}/history/site
      - uses: actions/deploy-pages@v4
        if: ${{ !cancelled() }}
