#!/usr/bin/env bash
# The job that slurm.sh submits. Slurm runs a copy from elsewhere, so it sources nothing.
# usage: slurm_job.sh [--print] [--array FIRST_JOB LOGS] RESTARTS COMMAND...
set -euo pipefail

readonly MOST_KILLS=5
print=false logs=''
if [[ ${1:-} == --print ]]; then print=true && shift; fi
if [[ ${1:-} == --array ]]; then first=$2 logs=$3 && shift 3; fi
if (($# < 2)); then
  echo "error: Submit this job with launch/slurm.sh." >&2
  exit 2
fi
restarts=$1
shift

job=${SLURM_JOB_ID:-}
if [[ -n $logs ]]; then
  # One element has the array's own id, and under that id all of them would be requeued.
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  set -- "$@" "--job=$((first + SLURM_ARRAY_TASK_ID))"
  # srun would report the failures that a killed task causes in the others, and not the kill.
  # A shell turns the kill into status 137, which is the highest.
  if ((${SLURM_NTASKS:-1} > 1)); then set -- bash -c 'trap : TERM; "$@"; exit' task "$@"; fi
fi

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

requeue() {
  if ((${SLURM_RESTART_COUNT:-0} < restarts)); then
    echo "$1 Requeueing job $job." >&2
    scontrol requeue "$job" || echo "Slurm refused. Submit again to resume." >&2
  else
    echo "The job has restarted $restarts times. Submit it again to resume." >&2
  fi
}

if $ended; then exit "$status"; fi
# 75: saved and stopped. 143: stopped outside a training loop, with nothing to save.
if ((status == 75 || status == 143)); then
  requeue "Training was told to stop."
elif ((status == 137)) && [[ -n $logs ]]; then
  # Much may wait for a comparison's job. One that is killed again and again lacks memory.
  echo killed >>"$logs/$job.kills"
  if (($(grep -c . "$logs/$job.kills") <= MOST_KILLS)); then
    requeue "Training was killed."
  else
    echo "The job keeps being killed. Submit it again with more --mem to resume." >&2
  fi
fi
exit "$status"
