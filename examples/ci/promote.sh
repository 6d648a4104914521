#!/usr/bin/env bash
# This CI step fails unless the gate passes.
# Usage: promote.sh RUN_ID MODEL_NAME ENV_ID [gate options]
# For example: promote.sh "$RUN_ID" arm Arm-v0 --minimum 0.9 --require "cost<=1"
run_id=$1
name=$2
env=$3
shift 3
proxy-audit gate "$run_id" --name "$name" --env "$env" "$@"
status=$?

# These options change what a status of 0 means.
alias=champion
is_dry_run=false
while (($#)); do
  case $1 in
    --alias) alias=$2 ;;
    --alias=*) alias=${1#*=} ;;
    --name) name=$2 ;;
    --name=*) name=${1#*=} ;;
    --dry-run) is_dry_run=true ;;
    -h | --help) exit $status ;;
  esac
  shift
done

case $status in
  0)
    if $is_dry_run; then
      echo "The candidate would pass. This was a dry run, so there is nothing to deploy"
    else
      echo "Promoted: deploy models:/$name@$alias"
    fi
    ;;
  1) echo "Refused. If the run was hacked, its best snapshot may pass: --candidate best --minimum RETURN" ;;
  3) echo "Not enough evidence, so nothing was promoted. The lines above say what is missing" ;;
  *) echo "The gate could not do its job, so nothing was promoted" ;;
esac
exit $status
