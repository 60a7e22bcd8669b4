#!/usr/bin/env bash
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
Trains with several processes on this machine, coordinated over loopback.

usage: launch/local.sh [OPTIONS] -- TRAINING_FLAGS
       launch/local.sh [OPTIONS] -- compare COMPARE_FLAGS

  --processes=N  how many (2)
  --gpus         give process I the GPU I; otherwise each is one CPU device
  --port=PORT    the coordinator's (a free one)
  --grace=S      seconds that the others get to end, once one has failed or stopped (60)
  --print        show the commands and run nothing
END
}

processes=2 gpus=false port='' grace=60
while (($#)); do
  case $1 in
    --processes=*) processes=${1#*=} ;;
    --gpus) gpus=true ;;
    --port=*) port=${1#*=} ;;
    --grace=*) grace=${1#*=} ;;
    --print) PRINT=true ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    *) unknown_option "$1" ;;
  esac
  shift
done
need_count --processes "$processes"
need_count --grace "$grace"
read_command "$@"
find_python
if [[ -z $port ]]; then
  port=$("$PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
fi
need_count --port "$port"

pids=()
signal_all() {
  local pid
  for pid in ${pids[@]+"${pids[@]}"}; do kill "-$1" "$pid" 2>/dev/null || true; done
}
trap 'signal_all TERM' TERM INT HUP

for ((id = 0; id < processes; id++)); do
  if $gpus; then devices=JAX_LOCAL_DEVICE_IDS=$id; else devices=JAX_PLATFORMS=cpu; fi
  command=(env "$devices" "$PYTHON" -m omada_jax "$COMMAND" "${FLAGS[@]}"
    "--coordinator=127.0.0.1:$port" "--processes=$processes" "--process-id=$id")
  if $PRINT; then
    echo "$(quoted "${command[@]}") &"
  else
    "${command[@]}" &
    pids+=($!)
  fi
done
if $PRINT; then
  echo wait
  exit
fi

# The first failure is the cause. The rest may wait for that process for ever, so they are ended.
result=0 deadline=''
while ((${#pids[@]})); do
  sleep 0.2 || true
  for id in "${!pids[@]}"; do
    kill -0 "${pids[id]}" 2>/dev/null && continue
    status=0
    wait "${pids[id]}" || status=$?
    unset "pids[id]"
    if ((status != 0 && result == 0)); then
      result=$status deadline=$((SECONDS + grace))
      ((status == 75)) || say "Process $id ended with status $status."
      signal_all TERM
    fi
  done
  if [[ -n $deadline ]] && ((SECONDS > deadline)); then signal_all KILL; fi
done
exit "$result"
