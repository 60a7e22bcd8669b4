#!/usr/bin/env bash
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/tpu_pod.sh"

usage() {
  cat <<'END'
Trains on a Cloud TPU pod, from any machine with gcloud.

usage: launch/tpu.sh ACTION --name=POD --zone=ZONE [OPTIONS] [-- TRAINING_FLAGS]
       launch/tpu.sh run --name=POD --zone=ZONE [OPTIONS] -- compare COMPARE_FLAGS

  create   make the pod
  install  copy omada-jax to every worker and install it
  run      wait for a pod, install, train through preemptions, and delete the pod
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
  --keep              keep the pod, and its bill, once training has ended or failed
  --delete            do not keep it (the default)
  --grace=S           if this script is gone, the pod deletes itself that long after training (900)
  --print             show the commands and run nothing
END
}

readonly UNFIT=3 UNAVAILABLE=69 KILLED=137 DOWNLOAD_TRIES=4 MOST_KILLS=5 MAX_SILENT_POLLS=30
name='' zone='' type='' runtime='' project='' origin=$CHECKOUT ref='' extras=tpu,tfds
restarts=200 poll=60 grace=900 keep=false create_flags=() scratch=''
# A pod is ours to delete once we have asked for it, or have started training on it.
ours=false had_pod=false training=false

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
    --keep) keep=true ;;
    --delete) keep=false ;;
    --grace=*) grace=${1#*=} ;;
    --print) PRINT=true ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    *) unknown_option "$1" ;;
  esac
  shift
done

on_workers() {
  tpus tpu-vm ssh "$name" --worker=all --ssh-flag=-oServerAliveInterval=30 \
    "--command=$(quoted bash tpu_worker.sh "$@")"
}

# Packed once, so that every restart runs the same code, and workers need no access to a git host.
pack() {
  if $PRINT; then
    scratch=TEMPORARY_FOLDER
  else
    scratch=$(mktemp -d)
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
  tpus tpu-vm scp "$scratch/omada-source.tar.gz" "$CHECKOUT/launch/tpu_worker.sh" "$name:" --worker=all &&
    on_workers install "$extras"
}

# After a failure with status $1: a pod that has gone is the cause, and then a restart helps.
blame() {
  [[ $(pod_state) == READY ]] || return $INTERRUPTED
  return "$1"
}

# Waits for training to end. Returns 0, one of the named statuses, or 1.
follow() {
  local state reply statuses silent=0
  while true; do
    sleep "$poll"
    state=$(pod_state)
    case $state in
      READY | UNREACHABLE) ;;
      MISSING | DELETING)
        # The queue deletes a pod that it preempts, and keeps the request.
        [[ $(request_state) =~ ^(ACTIVE|SUSPEND|FAILED) ]] && return $INTERRUPTED
        training=false
        die "$name was deleted. Run the same command to resume on a new pod."
        ;;
      *) say "$name is $state." && return $INTERRUPTED ;;
    esac
    if ! reply=$(on_workers status 2>&1); then
      ((++silent < MAX_SILENT_POLLS)) && continue
      say "$reply"
      die "$name does not answer, and may still be training. Run the same command to go on."
    fi
    silent=0
    statuses=" $(grep -oE 'omada-status [a-z0-9]+' <<<"$reply" | cut -d' ' -f2 | sort -u | xargs) "
    # The pod may have been deleted meanwhile, and must not then be made again.
    [[ $statuses == ' running ' || $(pod_state) == "$state" ]] || continue
    if [[ $COMMAND == compare && $statuses == *" $KILLED "* ]]; then
      on_workers clear
      blame $KILLED
      return
    fi
    case $statuses in
      ' 0 ') return ;;
      '  ' | ' running ' | ' 0 running ') ;;
      *' stopped '*)
        on_workers clear # Which waits until each has saved.
        training=false
        die "Training was stopped on request. Run the same command to resume."
        ;;
      *" $UNFIT "*)
        on_workers clear
        on_workers log
        return $UNFIT
        ;;
      *" $UNAVAILABLE "*)
        on_workers clear
        on_workers log
        return $UNAVAILABLE
        ;;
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
  local status=0 guard=''
  provide_pod || return
  had_pod=true
  install || blame $UNAVAILABLE || return
  $keep || guard=$(removal_by_a_worker)
  on_workers start "$@" --distributed || blame 1 || return
  ours=true training=true
  on_workers guard "$grace" "$guard"
  say "Training on $name. It goes on if this script ends; the same command takes it up again."
  follow || status=$?
  training=false
  return $status
}

run() {
  local status count=0 downloads=0 kills=0 result=report.html
  [[ $COMMAND == train ]] || result=comparison.html
  ! has_flag 'table|figures|job|until' "$@" || result=''
  while true; do
    status=0
    attempt "$@" || status=$?
    case $status in
      "$WAITING") ;;
      "$UNAVAILABLE")
        ((++downloads < DOWNLOAD_TRIES)) || break
        say "A download or an install failed. Trying again."
        ;;
      "$KILLED")
        ((++kills <= MOST_KILLS)) || break
        say "A worker's process was killed. Trying again."
        ;;
      "$INTERRUPTED")
        ((++count <= restarts)) || break
        say "Trying again ($count of $restarts)."
        ;;
      *) break ;;
    esac
    sleep "$poll"
  done
  case $status in
    0) say "Finished: $(flag_value --workdir "$@")/$result" ;;
    "$UNFIT") say "error: The generator or its set is unfit; the log above says what to change." ;;
    "$INTERRUPTED") say "error: Gave up after $restarts restarts. Run the same command to resume." ;;
    *) status=1 && say "error: The run failed; see the messages above." ;;
  esac
  return "$status"
}

# However the script ends. Training that goes on keeps its pod, which then deletes itself.
clean_up() {
  local status=$? command
  [[ -z $scratch ]] || rm -rf "$scratch"
  command=$(quoted "$0" delete "--name=$name" "--zone=$zone" ${project:+"--project=$project"})
  if $ours && ! $training && ! $keep; then
    remove_for_good && say "$name is deleted." && return
    ((status)) || status=1
  fi
  if $ours || $had_pod; then say "$name is billed until it is deleted: $command"; fi
  exit "$status"
}

print_run() {
  echo "# Unless the pod is there:" && create
  echo "# If there is no capacity:" && enqueue
  install
  on_workers start "$@" --distributed
  $keep || on_workers guard "$grace" "$(removal_by_a_worker)"
  echo "# Every $poll seconds:" && tpus tpu-vm list '--format=value(name.basename(),state)'
  on_workers status
  echo "# At the end; and after a preemption, before everything from create on:"
  tpus tpu-vm delete "$name"
}

case $action in
  -h | --help) usage && exit ;;
  create | install | run | log | stop | delete) ;;
  *) die "Unknown action '$action'. Begin with create, install, run, log, stop or delete." ;;
esac
[[ -n $name && -n $zone ]] || die "Give --name=POD and --zone=ZONE."
need_count --restarts "$restarts"
need_count --grace "$grace"
[[ $poll =~ ^[0-9]+(\.[0-9]+)?$ ]] || die "--poll takes a number of seconds, not '$poll'."
if [[ $action == create || $action == run ]] && [[ -z $type || -z $runtime ]]; then
  die "Give --type and --runtime. gcloud compute tpus tpu-vm accelerator-types list, and" \
    "versions list, show those of your zone."
fi
if [[ $action == run ]]; then
  read_command "$@"
  set -- "${FLAGS[@]}"
  [[ $(flag_value --workdir "$@") == gs://?* ]] ||
    die "Give --workdir=gs://BUCKET/FOLDER after --. Workers share no disk, and lose their own."
  kept=$(flag_value --keep "$@")
  [[ -z $kept || $kept == gs://?* ]] || die "Give compare's --keep a gs:// folder. A pod's disks are lost."
  [[ $COMMAND == train ]] || set -- compare "$@"
fi
need_program gcloud "Install the Google Cloud CLI and log in."
$PRINT || trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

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
  delete) if $PRINT; then tpus tpu-vm delete "$name"; else remove; fi ;;
esac
