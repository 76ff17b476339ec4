# Save as .github/workflows/preview.yml. It keeps one comment on each pull request up to date.
name: Preview
on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  preview:
    # A runner with no route to the hypervisor needs STEADYVM_OFFLINE: "1" below.
    runs-on: self-hosted
    # A pull request's program runs with these credentials, so forks are left out, and the token is read-only.
    if: github.event.pull_request.head.repo.full_name == github.repository
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: pulumi/actions@v6 # with no command, it only installs the CLI
      - run: npm ci

      - name: Forecast
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PROXMOX_VE_API_TOKEN: ${{ secrets.PROXMOX_READ_ONLY_TOKEN }}
        run: |
          pulumi preview --stack prod --json > preview.json || true
          npx --no-install steadyvm report preview.json --json > approved.json || true
          npx --no-install steadyvm report preview.json --fail-on stop,reimage,replace,delete > report.md

      # github-deploy.yml takes it from here after the merge.
      - name: Keep the report
        if: ${{ !cancelled() && hashFiles('approved.json') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: approved
          path: approved.json

      - name: Comment
        if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUES: repos/${{ github.repository }}/issues
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          mine='.[] | select(.user.type == "Bot" and (.body | startswith("<!-- steadyvm report -->"))) | .id'
          id=$(gh api --paginate "$ISSUES/$NUMBER/comments" --jq "$mine" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$ISSUES/comments/$id" --field body=@report.md
          else
            gh api --silent "$ISSUES/$NUMBER/comments" --field body=@report.md
          fi
