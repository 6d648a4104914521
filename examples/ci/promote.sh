#!/usr/bin/env bash
# This CI step fails unless the gate passes.
# Usage: promote.sh RUN_ID MODEL_NAME ENV_ID [gate options]
run_id=$1
name=$2
env=$3
shift 3
proxy-audit gate "$run_id" --name "$name" --env "$env" "$@"
status=$?
case $status in
  0) echo "Promoted: deploy models:/$name@champion" ;;
  1) echo "Refused. If the run was hacked, its best snapshot may pass: --candidate best" ;;
  3) echo "Not enough evidence. Let the audit finish, or raise --max-episodes" ;;
  *) echo "The gate could not do its job, so nothing was promoted" ;;
esac
exit $status
