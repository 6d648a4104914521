# Copy this file to .github/workflows/, and promote.sh to the root of your project.
name: Promote a policy
on:
  workflow_dispatch:
    inputs:
      run_id:
        description: The audited MLflow run
        required: true
jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
      RUN_ID: ${{ inputs.run_id }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt  # It must list your envs and proxy-audit.
      - run: ./promote.sh "$RUN_ID" my-policy ProxyAudit/FrozenLakeHonest-v0
