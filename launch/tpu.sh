#!/usr/bin/env bash
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

usage() {
  cat <<'END'
Trains on a Cloud TPU pod, from any machine with gcloud.

usage: launch/tpu.sh ACTION --name=POD --zone=ZONE [OPTIONS] [-- TRAINING_FLAGS]

  create   make the pod
  install  copy omada-jax to every worker and install it
  run      do both as needed, train on all workers, and start again after a preemption
  log      show the end of each worker's log
  stop     save and stop training
  delete   delete the pod

  --type=TYPE         the accelerator type, for create and run, such as v4-32
  --runtime=VERSION   the software version, for create and run, such as tpu-ubuntu2204-base
  --spot              cheaper, and may be preempted
  --project=ID        (gcloud's default)
  --create-flag=FLAG  one more flag for gcloud's create; may be repeated
  --source=SOURCE     a checkout or a git URL (this checkout)
  --ref=NAME          a branch or tag of that URL
  --extras=LIST       (tpu,tfds)
  --restarts=N        the most restarts and failed tries at a new pod, together (200)
  --poll=S            seconds between looks at the pod (60)
  --delete            delete the pod once training has finished
  --print             show the commands and run nothing
END
}

readonly INTERRUPTED=75 MAX_SILENT_POLLS=30
name='' zone='' type='' runtime='' project='' origin=$CHECKOUT ref='' extras=tpu,tfds
restarts=200 poll=60 delete_after=false create_flags=() scratch=''

action=${1:---help}
[[ $action == -h || $action == --help ]] || shift
while (($#)); do
  case $1 in
    --name=*) name=${1#*=} ;;
    --zone=*) zone=${1#*=} ;;
    --type=*) type=${1#*=} ;;
    --runtime=*) runtime=${1#*=} ;;
    --spot) create_flags+=(--spot) ;;
    --project=*) project=${1#*=} ;;
    --create-flag=*) create_flags+=("${1#*=}") ;;
    --source=*) origin=${1#*=} ;;
    --ref=*) ref=${1#*=} ;;
    --extras=*) extras=${1#*=} ;;
    --restarts=*) restarts=${1#*=} ;;
    --poll=*) poll=${1#*=} ;;
    --delete) delete_after=true ;;
    --print) PRINT=true ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    *) unknown_option "$1" ;;
  esac
  shift
done

tpu_vm() {
  perform gcloud compute tpus tpu-vm "$@" "--zone=$zone" ${project:+"--project=$project"} --quiet
}

on_workers() {
  tpu_vm ssh "$name" --worker=all --ssh-flag=-oServerAliveInterval=30 \
    "--command=$(quoted bash tpu_worker.sh "$@")"
}

# Unlike describe, list tells a pod that does not exist from a request that failed.
pod_state() {
  local pods
  if pods=$(tpu_vm list '--format=value(name.basename(),state)'); then
    awk -v name="$name" '$1 == name { state = $2 } END { print state ? state : "MISSING" }' <<<"$pods"
  else
    echo UNREACHABLE
  fi
}

create() {
  tpu_vm create "$name" "--accelerator-type=$type" "--version=$runtime" \
    ${create_flags[@]+"${create_flags[@]}"}
}

# Packed once, so that every restart runs the same code, and workers need no access to a git host.
pack() {
  if $PRINT; then
    scratch=TEMPORARY_FOLDER
  else
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
  fi
  if [[ $origin == *:* && ! -d $origin ]]; then
    perform git clone --quiet --depth=1 ${ref:+"--branch=$ref"} -- "${origin#git+}" "$scratch/clone"
    origin=$scratch/clone
  elif [[ ! -d $origin/omada_jax ]]; then
    die "$origin is not a checkout of omada-jax. Give --source a checkout or a git URL."
  elif [[ -n $ref ]]; then
    die "--ref goes with a git URL. A checkout is sent as it stands."
  fi
  perform tar -czf "$scratch/omada-source.tar.gz" --exclude=__pycache__ -C "$origin" \
    setup.py pyproject.toml README.md omada_jax configs
}

install() {
  tpu_vm scp "$scratch/omada-source.tar.gz" "$CHECKOUT/launch/tpu_worker.sh" "$name:" --worker=all &&
    on_workers install "$extras"
}

# Makes the pod READY. A failure is the user's to mend until there has been a pod, and from then
# on most likely a lack of capacity.
provide_pod() {
  local state
  state=$(pod_state)
  case $state in
    READY) return ;;
    MISSING) ;;
    PREEMPTED | TERMINATED)
      had_pod=true
      tpu_vm delete "$name" || return $INTERRUPTED
      ;;
    STOPPED) die "$name is stopped. Start it with gcloud, or delete it." ;;
    UNREACHABLE)
      $had_pod || die "gcloud could not list the pods. Check its login, --project and --zone."
      return $INTERRUPTED
      ;;
    *) say "$name is $state." && return $INTERRUPTED ;;
  esac
  create && return
  $had_pod || die "$name could not be created. See gcloud's message above."
  return $INTERRUPTED
}

# After a failure with status $1: a pod that has gone is the cause, and then a restart helps.
blame() {
  [[ $(pod_state) == READY ]] || return $INTERRUPTED
  return "$1"
}

# Waits for training to end. Returns 0, INTERRUPTED, or the status of a failure.
follow() {
  local state reply statuses silent=0
  while true; do
    sleep "$poll"
    state=$(pod_state)
    case $state in
      READY | UNREACHABLE) ;;
      MISSING | DELETING) die "$name was deleted. Run the same command to resume on a new pod." ;;
      *) say "$name is $state." && return $INTERRUPTED ;;
    esac
    if ! reply=$(on_workers status 2>&1); then
      ((++silent < MAX_SILENT_POLLS)) && continue
      say "$reply"
      die "$name does not answer, and may still be training. Run the same command to go on."
    fi
    silent=0
    statuses=" $(grep -oE 'omada-status [a-z0-9]+' <<<"$reply" | cut -d' ' -f2 | sort -u | xargs) "
    case $statuses in
      ' 0 ') return ;;
      '  ' | ' running ' | ' 0 running ') ;;
      *' stopped '*) die "Training was stopped on request. Run the same command to resume." ;;
      # 143 is SIGTERM outside a training loop, and a worker that rebooted has lost its process.
      *' 75 '* | *' 143 '* | *' lost '*)
        on_workers clear
        return $INTERRUPTED
        ;;
      *)
        on_workers clear
        on_workers log
        blame 1
        return
        ;;
    esac
  done
}

attempt() {
  provide_pod || return
  had_pod=true
  if install && on_workers start "$@" --distributed; then
    say "Training on $name. It goes on if this script ends; the same command takes it up again."
    follow
  else
    blame 1
  fi
}

run() {
  local count status
  had_pod=false
  for ((count = 0; count <= restarts; count++)); do
    if ((count)); then
      say "Trying again ($count of $restarts)."
      sleep "$poll"
    fi
    status=0
    attempt "$@" || status=$?
    ((status == INTERRUPTED)) || break
  done
  case $status in
    0) say "Finished: $(flag_value --workdir "$@")/report.html" ;;
    "$INTERRUPTED") say "error: Gave up after $restarts restarts. Run the same command to resume." ;;
    *) say "error: The run failed; see the messages above." ;;
  esac
  if ((status == 0)) && $delete_after; then
    tpu_vm delete "$name"
  else
    say "$name is billed until you delete it: $(quoted "$0" delete "--name=$name" "--zone=$zone" \
      ${project:+"--project=$project"})"
  fi
  return "$status"
}

print_run() {
  echo "# Unless the pod is there:" && create
  install
  on_workers start "$@" --distributed
  echo "# Every $poll seconds:" && tpu_vm list '--format=value(name.basename(),state)'
  on_workers status
  echo "# After a preemption, this, and then everything from create on:" && tpu_vm delete "$name"
}

case $action in
  -h | --help) usage && exit ;;
  create | install | run | log | stop | delete) ;;
  *) die "Unknown action '$action'. Begin with create, install, run, log, stop or delete." ;;
esac
[[ -n $name && -n $zone ]] || die "Give --name=POD and --zone=ZONE."
need_count --restarts "$restarts"
[[ $poll =~ ^[0-9]+(\.[0-9]+)?$ ]] || die "--poll takes a number of seconds, not '$poll'."
if [[ $action == create || $action == run ]] && [[ -z $type || -z $runtime ]]; then
  die "Give --type and --runtime. gcloud compute tpus tpu-vm accelerator-types list, and" \
    "versions list, show those of your zone."
fi
if [[ $action == run ]]; then
  need_config "$@"
  [[ $(flag_value --workdir "$@") == gs://?* ]] ||
    die "Give --workdir=gs://BUCKET/FOLDER after --. Workers share no disk, and lose their own."
fi
need_program gcloud "Install the Google Cloud CLI and log in."

case $action in
  create) create ;;
  install)
    pack
    install
    ;;
  run)
    pack
    if $PRINT; then print_run "$@"; else run "$@"; fi
    ;;
  log | stop) on_workers "$action" ;;
  delete) tpu_vm delete "$name" ;;
esac
