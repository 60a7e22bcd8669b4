# shellcheck shell=bash disable=SC2154 # slurm.sh has the options.
# Submits the jobs of `omada compare`, for slurm.sh. Those that wait for the same jobs form an array.

# Prints the Slurm id under which an earlier submission left that job, if it is still in the queue.
queued_as() {
  local id
  [[ -e $record ]] || return 0
  id=$(KEY=$1 awk -F'\t' '$2 == ENVIRON["KEY"] { id = $1 } END { print id }' "$record")
  if [[ -n $id ]] && grep -qx "$id" <<<"$queue"; then echo "$id"; fi
}

# Sorts the unfinished jobs into `groups`. Each group comes after those that it waits for.
read_jobs() {
  local number state kind name after earlier waits is_new group
  while read -r number state kind name _ _ after; do
    [[ $number =~ ^[0-9]+$ && $state != finished && $state != unneeded ]] || continue
    keys[number]="$kind $name"
    [[ $kind != tables ]] || keys[number]+=" $(quoted "$@")" # Other rows give other tables.
    waits='' is_new=false
    for earlier in ${after//,/ }; do
      [[ -n ${keys[earlier]:-} ]] || continue
      waits+=" $earlier"
      [[ -n ${ids[earlier]:-} ]] || is_new=true
    done
    # One that waits for a job which has to be submitted again will never start.
    $is_new || ids[number]=$(queued_as "${keys[number]}")
    if [[ -n ${ids[number]:-} ]]; then
      say "Job $number, $kind $name, is in the queue already as ${ids[number]}."
      continue
    fi
    # Slurm limits an array's indices, so they count from the last multiple of that limit.
    waits="$((number / array_size * array_size))$waits"
    for ((group = 0; group < ${#groups[@]}; group++)); do
      [[ ${groups[group]} != "$waits" ]] || break
    done
    groups[group]=$waits
    members[group]+=" $number"
  done <<<"$listed"
}

submit_group() {
  local group=$1 first waits number indices='' after='' reply array
  shift
  read -r first waits <<<"${groups[group]}"
  for number in ${members[group]}; do indices+=",$((number - first))"; done
  for number in $waits; do after+=":${ids[number]}"; done
  reply=$(perform sbatch "--output=${logs//%/%%}/%A_%a.log" "${sbatch_options[@]}" "${resources[@]}" \
    --parsable "--array=${indices#,}${at_once:+%$at_once}" \
    ${after:+"--dependency=afterok$after"} ${after:+--kill-on-invalid-dep=yes} \
    "$CHECKOUT/launch/slurm_job.sh" --array "$first" "$logs" "$restarts" "$@") ||
    die "sbatch refused jobs${members[group]}. The same command submits what is not yet queued." \
      "If it refused the array, give --array-size the cluster's MaxArraySize."
  if $PRINT; then
    echo "$reply" && array=ARRAY$((group + 1))
  else
    array=${reply##*$'\n'} && array=${array%%;*}
    [[ $array =~ ^[0-9]+$ ]] || die "sbatch gave no job id, but: $reply"
    echo "Submitted jobs${members[group]} as array $array${waits:+, after $waits}."
  fi
  arrays+=" $array"
  for number in ${members[group]}; do
    ids[number]=${array}_$((number - first))
    $PRINT || printf '%s\t%s\n' "${ids[number]}" "${keys[number]}" >>"$record"
  done
}

submit_comparison() {
  local command=("$PYTHON" -m omada_jax compare "$@") keys=() ids=() groups=() members=()
  local listed logs record queue='' arrays='' group
  logs=$(flag_value --workdir "$@")
  case ${logs:=runs/comparison} in
    *://*) logs=$PWD/${logs#*://} ;; # Slurm cannot write to a bucket.
    \~/*) logs=$HOME/${logs#*/} ;;
    /*) ;;
    *) logs=$PWD/$logs ;;
  esac
  logs=${logs%/}/slurm record=$logs/submitted.tsv
  # The queue is read first, so that a job which ends meanwhile is not taken for a lost one.
  if [[ -e $record ]] && command -v squeue >/dev/null; then
    queue=$(squeue --noheader --array --all "--user=${USER:-$UID}" --format=%i) ||
      die "squeue failed, so nothing was submitted."
  fi
  listed=$("${command[@]}" --jobs) || exit
  $PRINT || printf '%s\n\n' "$listed"
  read_jobs "$@"
  if ((${#groups[@]} == 0)); then
    echo "Nothing to submit: every job is finished or in the queue."
    return
  fi
  $PRINT || mkdir -p "$logs"
  ((nodes * ${gpus##*:} == 1)) || command+=(--distributed)
  for group in "${!groups[@]}"; do submit_group "$group" "${command[@]}"; done
  $PRINT || printf '\nLogs: %s/ARRAY_JOB.log\nTo cancel: scancel%s\n' "$logs" "$arrays"
}
