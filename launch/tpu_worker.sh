#!/usr/bin/env bash
# Runs on each worker of a pod, for tpu.sh. gcloud repeats a command whose connection drops, so
# every action is safe to repeat, and training is detached from the connection.
# usage: tpu_worker.sh [--print] install EXTRAS | start [compare] FLAGS... |
#                                guard SECONDS COMMAND | status | log | stop | clear
set -euo pipefail

state=$HOME/omada-launch
python=$state/venv/bin/python

print=false
if [[ ${1:-} == --print ]]; then print=true && shift; fi

perform() {
  if $print; then printf '%q ' "$@" && echo; else "$@"; fi
}

# The lock is held for as long as training lives, and no reboot leaves it stale.
running() {
  ! $print && ! flock --shared --nonblock "$state/lock" true
}

install() {
  if running; then
    echo "Training is running, so the installed code stays as it is."
    return
  fi
  perform rm -f "$state/guard" # The launching script is alive, and another start will follow.
  # The images' own Python is too old; uv brings a newer one.
  if [[ ! -x $state/uv/bin/uv ]]; then
    perform python3 -m pip install --quiet --target "$state/uv" uv
  fi
  [[ -x $python ]] || perform "$state/uv/bin/uv" venv --python 3.12 "$state/venv"
  perform rm -rf "$state/source"
  perform mkdir "$state/source"
  perform tar -xzf "$HOME/omada-source.tar.gz" -C "$state/source"
  perform "$state/uv/bin/uv" pip install --quiet --python "$python" -e "$state/source[$1]"
}

start() {
  local training=("$python" -m omada_jax train "$@")
  [[ ${1:-} != compare ]] || training=("$python" -m omada_jax "$@")
  if $print; then
    perform "${training[@]}"
  elif running; then
    [[ $(<"$state/flags") == "$*" ]] && return
    echo "error: Another run is on this pod: $(<"$state/flags"). Stop it first." >&2
    exit 2
  else
    rm -f "$state/status" "$state/stopped" "$state/pid"
    echo "$*" >"$state/flags"
    exec 9>"$state/lock"
    flock --wait 10 9
    cd "$state/source"
    # shellcheck disable=SC2016 # The detached shell expands these.
    setsid bash -c 'trap : TERM; (echo $BASHPID >"$0/pid"; exec "$@" 9>&-); echo $? >"$0/status"' \
      "$state" "${training[@]}" </dev/null >>"$state/train.log" 2>&1 &
  fi
}

# If training has been over for that long, nobody is watching, and the command deletes the pod.
guard() {
  local token=$$-$RANDOM
  echo "$token" >"$state/guard"
  [[ -n $2 ]] || return 0
  setsid bash "$0" watch "$token" "$@" </dev/null >>"$state/train.log" 2>&1 &
}

watch() {
  local idle=0
  while [[ -e $state/guard && $(<"$state/guard") == "$1" ]]; do
    if running; then idle=0; else idle=$((idle + 1)); fi
    if ((idle > $2)); then
      bash -c "$3" && return
      idle=0
    fi
    sleep 1
  done
}

status() {
  if [[ -e $state/stopped ]]; then
    echo "omada-status stopped"
  elif running; then
    echo "omada-status running"
  elif [[ -s $state/status ]]; then
    echo "omada-status $(<"$state/status")"
  else
    echo "omada-status lost"
  fi
}

end_training() {
  running || return 0
  kill -TERM "$(<"$state/pid")" || true
  flock --shared --wait 120 "$state/lock" true && return
  kill -KILL "$(<"$state/pid")" || true
  flock --shared --wait 30 "$state/lock" true
}

$print || mkdir -p "$state"
action=${1:-}
shift || true
case $action in
  install) install "$1" ;;
  start) start "$@" ;;
  guard | watch) "$action" "$@" ;;
  status) status ;;
  # Progress bars redraw with carriage returns.
  log) tail -c 20000 "$state/train.log" | tr '\r' '\n' | tail -n 30 ;;
  stop) perform touch "$state/stopped" && end_training ;;
  clear) end_training ;;
  *) echo "error: Use launch/tpu.sh, which runs this on the workers." >&2 && exit 2 ;;
esac
