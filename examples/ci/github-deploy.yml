# Save as .github/workflows/deploy.yml, beside preview.yml. A merge does no more than its pull request's report listed.
name: Deploy
on:
  push:
    branches: [main]

permissions:
  actions: read
  contents: read
  pull-requests: read

# Cancelling a deployment can leave a VM off, so a newer one waits.
concurrency:
  group: deploy
  cancel-in-progress: false

jobs:
  deploy:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: pulumi/actions@v6 # with no command, it only installs the CLI
      - run: npm ci

      # A push that no pull request led to has no report, and may then do only what has no hazard.
      - name: Fetch the approved report
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          head=$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" --jq 'map(select(.merged_at))[0].head.sha')
          run=$(gh run list --workflow preview.yml --commit "${head:?}" --limit 1 --json databaseId --jq '.[0].databaseId')
          gh run download "${run:?}" --name approved --dir "$RUNNER_TEMP"

      - name: Up
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PROXMOX_VE_API_TOKEN: ${{ secrets.PROXMOX_TOKEN }}
          STEADYVM_APPROVED: ${{ runner.temp }}/approved.json
        run: pulumi up --stack prod --yes
