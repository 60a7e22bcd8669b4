#!/usr/bin/env bash
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/slurm_arrays.sh"

usage() {
  cat <<'END'
Submits a Slurm job with one process a GPU. It saves before its time limit and requeues itself.
A comparison becomes job arrays with dependencies, and each of its jobs gets these resources.

usage: launch/slurm.sh [OPTIONS] [SBATCH_OPTIONS] -- TRAINING_FLAGS
       launch/slurm.sh [OPTIONS] [SBATCH_OPTIONS] -- compare COMPARE_FLAGS

  --nodes=N        (1)
  --gpus=[TYPE:]N  on each node (1)
  --cpus=N         for each GPU (4)
  --warning=S      seconds before the time limit at which training is told to save (300)
  --restarts=N     the most times that the job requeues itself (100)
  --at-once=N      for compare: the most jobs of each array that run at a time (no limit)
  --array-size=N   for compare: the cluster's MaxArraySize (1001)
  --print          show the commands and submit nothing

Any other option goes to sbatch, such as --time=12:00:00 or --partition=NAME.
END
}

nodes=1 gpus=1 cpus=4 warning=300 restarts=100 at_once='' array_size=1001
sbatch_options=(--job-name=omada)
[[ ${1:-} != compare ]] || shift # Its flags tell it, too.
while (($#)); do
  case $1 in
    --nodes=*) nodes=${1#*=} ;;
    --gpus=*) gpus=${1#*=} ;;
    --cpus=*) cpus=${1#*=} ;;
    --warning=*) warning=${1#*=} ;;
    --restarts=*) restarts=${1#*=} ;;
    --at-once=*) at_once=${1#*=} ;;
    --array-size=*) array_size=${1#*=} ;;
    --print) PRINT=true ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    --nodes | --gpus | --cpus | --warning | --restarts | --at-once | --array-size) unknown_option "$1" ;;
    --gpus-per-task* | --gpu-bind*)
      die "JAX picks its GPU by the task's number, so each task must see them all. Use --gpus=N." ;;
    *) sbatch_options+=("$1") ;;
  esac
  shift
done
need_count --nodes "$nodes"
need_count --gpus "${gpus##*:}"
need_count --cpus "$cpus"
need_count --warning "$warning"
need_count --restarts "$restarts"
need_count --at-once "${at_once:-1}"
need_count --array-size "$array_size"
read_command "$@"
need_program sbatch "Run this on a login node of the cluster."
find_python

# Without the B: prefix, the signal goes to the training processes and spares the job's script.
resources=("--nodes=$nodes" "--gpus-per-node=$gpus" "--ntasks-per-node=${gpus##*:}"
  "--cpus-per-task=$cpus" "--signal=TERM@$warning" --requeue --open-mode=append)

if [[ $COMMAND == compare ]]; then
  ! has_flag job "$@" || die "Leave out --job: every missing job is submitted."
  for option in "${sbatch_options[@]}"; do
    [[ ! $option =~ ^(-[adW]|--(array|dependency|wait)(=|$)) ]] ||
      die "$option does not go with compare, which sets up its own arrays and dependencies."
  done
  submit_comparison "${FLAGS[@]}"
  exit
fi

training=("$PYTHON" -m omada_jax train "${FLAGS[@]}" --distributed)
perform sbatch --output=omada-%j.log "${sbatch_options[@]}" "${resources[@]}" \
  "$CHECKOUT/launch/slurm_job.sh" "$restarts" "${training[@]}"
if $PRINT; then
  echo "# The job runs:"
  SLURM_CPUS_PER_TASK=$cpus "$CHECKOUT/launch/slurm_job.sh" --print "$restarts" "${training[@]}"
fi
