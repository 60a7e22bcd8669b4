#!/usr/bin/env bash
# The tests, the benchmark and a short real comparison on one GPU, in parts of ten minutes at most.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() {
  cat <<EOF
usage: gpu_check.sh [--part=NAME] [--source=DATA] [--out=DIR] [--print]

Needs the cuda, dev and bench extras, which make gpu-check installs.

  --part=NAME    tests, steps, wrn, resnext, densenet, generator, attack, costs or compare
                 (default: all, in that order); networks and omada each stand for two
  --source=DATA  data.source for the comparison (default: tfds:cifar10)
  --out=DIR      where results go (default: runs/gpu). The comparison resumes from there
  --print        show the commands and run nothing
EOF
}

parts='tests steps wrn resnext densenet generator attack costs compare' data=tfds:cifar10 out=runs/gpu
for argument in "$@"; do
  case $argument in
    --part=*) parts=${argument#*=} ;;
    --source=*) data=${argument#*=} ;;
    --out=*) out=${argument#*=} ;;
    --print) PRINT=true ;;
    -h | --help) usage && exit ;;
    *) unknown_option "$argument" ;;
  esac
done
find_python
export PYTHONPATH=$CHECKOUT${PYTHONPATH:+:$PYTHONPATH}

parts=${parts/networks/resnext densenet}
parts=${parts/omada/generator attack}
status=0
for part in $parts; do
  bench=("$PYTHON" -m benchmarks.run --full-size "--out=$out/bench-$part.json" --only)
  case $part in
    # These compare with float32 references, so products must not be rounded.
    tests) command=(env OMADA_TEST_PLATFORM=cuda JAX_DEFAULT_MATMUL_PRECISION=highest "$PYTHON"
      -m pytest -q "$CHECKOUT"/tests/{networks,attack,generator,classifier,imaging}) ;;
    steps) command=(env OMADA_TEST_PLATFORM=cuda "$PYTHON" -m pytest -q
      "$CHECKOUT"/tests/{methods/test_stages.py,devices/test_shares.py,devices/test_memory.py}) ;;
    # Compiling the peer is most of a part's time, so of its two compiled modes it gets the faster.
    wrn | resnext | densenet | generator) command=("${bench[@]}" "$part" --skip compile) ;;
    attack) command=("${bench[@]}" attack entropy_set augmix --skip compile) ;;
    costs) command=("${bench[@]}" cost) ;;
    compare) command=("$PYTHON" -m omada_jax compare "--config=small:net=wrn,std_aug=true"
      "--config.data.source=$data" --config.model.depth=16 --config.model.width=4
      --config.train.batch_size=256 --config.train.epochs=20 --config.generator.steps=10000
      "--methods=std_aug,mixup,omada" --seeds=2 "--workdir=$out/comparison") ;;
    *) die "Unknown part '$part'. See --help." ;;
  esac
  perform timeout 590 "${command[@]}" || {
    say "The part '$part' failed or ran out of time."
    status=1
  }
done
exit "$status"
