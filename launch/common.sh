# shellcheck shell=bash
# What the launch scripts share. It is sourced, and keeps to Bash 3.2 for macOS.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PRINT=false

say() {
  printf '%s\n' "$*" >&2
}

die() {
  say "error: $*"
  exit 2
}

# The words as one line that a shell reads back as the same words.
quoted() {
  local word line='' plain='^[A-Za-z0-9_@%+=:,./-]+$' quote="'\\''"
  for word in "$@"; do
    [[ $word =~ $plain ]] || word="'${word//\'/$quote}'"
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

# Runs a command, or with --print shows it.
perform() {
  if $PRINT; then quoted "$@"; else "$@"; fi
}

need_program() {
  $PRINT || command -v "$1" >/dev/null || die "$1 was not found. $2"
}

need_count() {
  [[ $2 =~ ^[1-9][0-9]*$ ]] || die "$1 takes a whole number above 0, not '$2'."
}

# Prints the value of a flag among the training flags, given as --flag=VALUE or --flag VALUE.
flag_value() {
  local flag=$1 value=''
  shift
  while (($#)); do
    case $1 in
      "$flag"=*) value=${1#*=} ;;
      "$flag") value=${2:-} ;;
    esac
    shift
  done
  printf '%s\n' "$value"
}

# Whether one of the flags NAME|NAME is among the others, with or without a value.
has_flag() {
  local pattern="^--($1)(=|$)" flag
  shift
  for flag; do [[ ! $flag =~ $pattern ]] || return 0; done
  return 1
}

# Sets COMMAND to train or compare, and FLAGS to the rest. Only compare has flags that name rows.
read_command() {
  COMMAND=train
  if [[ ${1:-} == train || ${1:-} == compare ]]; then
    COMMAND=$1 && shift
  elif has_flag 'methods|table|figures' "$@"; then
    COMMAND=compare
  fi
  if [[ $COMMAND == train ]]; then need_config "$@"; else need_rows "$@"; fi
  # shellcheck disable=SC2034 # The launchers read it.
  FLAGS=("$@")
}

need_rows() {
  has_flag 'methods|table|figures' "$@" ||
    die "Give the flags of omada compare after --, such as: -- compare --table=omada"
  ! has_flag 'jobs|dry-run' "$@" || die "--jobs and --dry-run train nothing. Give them to omada compare itself."
}

need_config() {
  [[ -n $(flag_value --config "$@") ]] ||
    die "Give the flags of omada train after --, such as: -- --config=digits"
}

unknown_option() {
  die "Unknown option '$1'. Options are written --name=VALUE, and those of training follow --."
}

# Sets PYTHON: the user's choice, the active environment, the checkout's, or the one on the PATH.
find_python() {
  local venv=${VIRTUAL_ENV:-$CHECKOUT/.venv}
  if [[ -z ${PYTHON:-} ]]; then
    if [[ -x $venv/bin/python ]]; then PYTHON=$venv/bin/python; else PYTHON=python3; fi
  fi
  need_program "$PYTHON" "Set PYTHON to an interpreter that has omada-jax."
}
