#!/usr/bin/env bash
# The job that slurm.sh submits. Slurm runs a copy from elsewhere, so it sources nothing.
# usage: slurm_job.sh [--print] RESTARTS COMMAND...
set -euo pipefail

print=false
if [[ ${1:-} == --print ]]; then print=true && shift; fi
if (($# < 2)); then
  echo "error: Submit this job with launch/slurm.sh." >&2
  exit 2
fi
restarts=$1
shift

# A task that has stopped must not take down the one that is still saving.
step=(srun --kill-on-bad-exit=0 --wait=240 "--cpus-per-task=${SLURM_CPUS_PER_TASK:-1}" "$@")
if $print; then
  printf '#'
  printf ' %q' "${step[@]}"
  printf '\n# and, if that was told to stop: scontrol requeue JOB_ID\n'
  exit
fi

# This script gets SIGTERM only when Slurm ends the job. Then requeueing is for Slurm to decide.
ended=false
trap 'ended=true' TERM
status=0
"${step[@]}" || status=$?

# 75: saved and stopped. 143: stopped outside a training loop, with nothing to save.
if ((status == 75 || status == 143)) && ! $ended; then
  if ((${SLURM_RESTART_COUNT:-0} < restarts)); then
    echo "Training was told to stop. Requeueing job $SLURM_JOB_ID." >&2
    scontrol requeue "$SLURM_JOB_ID" || echo "Slurm refused. Submit again to resume." >&2
  else
    echo "The job has restarted $restarts times. Submit it again to resume." >&2
  fi
fi
exit "$status"
