# A GitHub Actions workflow that comments on each pull request with what it would do to every host.
# It needs no master and no keys. The repository has salt/, pillar/, and a fleet.json from `master grains export`.
name: Brine diff
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  diff:
    # A runner on which Brine's `master` program is installed.
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          persist-credentials: false
      # GitHub checks out the merge of the pull request, whose first parent is the branch that it would go into.
      - name: Compare
        run: |
          mkdir -p "$RUNNER_TEMP/brine"
          master -c "$RUNNER_TEMP/brine" diff --grains fleet.json --file-root salt --pillar-root pillar --no-decrypt \
              --from 'HEAD^1' --to . --markdown >"$RUNNER_TEMP/diff.md"
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/diff.md"
