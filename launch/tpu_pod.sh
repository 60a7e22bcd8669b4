# shellcheck shell=bash disable=SC2154,SC2034 # tpu.sh has the options, and reads the flags.
# Getting a pod and getting rid of it, for tpu.sh. A queued request has the name of its pod.

readonly INTERRUPTED=75 WAITING=76 REMOVAL_TRIES=10

tpus() {
  perform gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"} --quiet
}

# Unlike describe, list tells what does not exist from a request that failed.
state_in() {
  local listed
  if listed=$(tpus "$1" list "--format=value(name.basename(),$2)"); then
    awk -v name="$name" '$1 == name { state = $2 } END { print state ? state : "MISSING" }' <<<"$listed"
  else
    echo UNREACHABLE
  fi
}

pod_state() {
  state_in tpu-vm state
}

request_state() {
  state_in queued-resources state.state 2>/dev/null
}

create() {
  tpus tpu-vm create "$name" "--accelerator-type=$type" "--version=$runtime" \
    ${create_flags[@]+"${create_flags[@]}"}
}

enqueue() {
  tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
    "--runtime-version=$runtime" ${create_flags[@]+"${create_flags[@]}"}
}

# A pod that came from the queue goes with its request, which would otherwise hold the quota.
remove() {
  case $(request_state) in
    MISSING | UNREACHABLE) ;;
    *) tpus queued-resources delete "$name" --force || return ;;
  esac
  [[ $(pod_state) == MISSING ]] || tpus tpu-vm delete "$name"
}

remove_for_good() {
  local try
  for ((try = 0; try < REMOVAL_TRIES; try++)); do
    remove && return
    sleep "$poll"
  done
  return 1
}

# The same, as a line for a worker's shell. The worker will not live to see it done.
removal_by_a_worker() {
  local PRINT=true
  echo "$(tpus queued-resources delete "$name" --force --async) ||" \
    "$(tpus tpu-vm delete "$name" --async)"
}

# Returns 0 once the pod is READY, or else WAITING or INTERRUPTED.
provide_pod() {
  local state
  state=$(pod_state)
  case $state in
    READY) return ;;
    MISSING)
      case $(request_state) in
        MISSING | UNREACHABLE) ;;
        FAILED | SUSPENDED)
          say "The request for $name has ended."
          remove
          return $INTERRUPTED
          ;;
        *) ours=true && return $WAITING ;;
      esac
      ;;
    PREEMPTED | TERMINATED)
      had_pod=true
      remove || return $INTERRUPTED
      ;;
    STOPPED) die "$name is stopped. Start it with gcloud, or delete it." ;;
    UNREACHABLE)
      $had_pod || $ours || die "gcloud could not list the pods. Check its login, --project and --zone."
      return $INTERRUPTED
      ;;
    *) say "$name is $state." && return $INTERRUPTED ;;
  esac
  ask_for_pod
}

# Any failure but a lack of capacity is the user's to mend, until there has been a pod.
ask_for_pod() {
  local reply
  say "Creating $name."
  ours=true
  reply=$(create 2>&1) && return
  say "$reply"
  if grep -qiE 'capacity|stockout|try again|RESOURCE_EXHAUSTED' <<<"$reply" && ! grep -qi quota <<<"$reply"; then
    enqueue || return $INTERRUPTED
    say "$name waits in the queue for capacity."
    return $WAITING
  fi
  $had_pod && return $INTERRUPTED
  # Somebody else may have made a pod of this name meanwhile.
  grep -qi 'already.exists' <<<"$reply" && ours=false
  die "$name could not be created. See gcloud's message above."
}
