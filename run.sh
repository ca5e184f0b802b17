#!/usr/bin/env bash
# Sets up a pinned environment on first use, then runs in it.
#
#   ./run.sh --config=configs/hifigan.py:demo   train
#   ./run.sh COMMAND ...                        any vocoder-tpu command
#   ./run.sh test [PYTEST_ARGS]                 the quick tests; --slow adds the slow ones
#   ./run.sh exec PROGRAM ...                   python, ruff, tensorboard, ...
#
#   PYTHON             the interpreter (default: the first 3.11+ found, or else uv fetches 3.12)
#   VOCODER_TPU_VENV   the folder that holds the environments (default: .venvs)
#   VOCODER_TPU_JAX    tpu, cuda12, cuda13 or cpu (default: by the hardware)
set -euo pipefail

root=$(dirname "$(realpath "$0")")
envs=${VOCODER_TPU_VENV:-$root/.venvs}
[[ $envs == /* ]] || envs=$PWD/$envs

say() { echo "run.sh: $*" >&2; }
# Always 1: a launcher retries that, while 2 and 3 are the trainer's verdicts.
die() { say "$*"; exit 1; }

# An environment of ours may be active, and about to be rebuilt: use neither its Python nor its uv.
find_python() {  # Prints "VERSION EXECUTABLE" for the first candidate that is new enough.
  local probe='import sys; v = sys.version_info[:2]; assert v >= (3, 11); print("%d.%d" % v, sys._base_executable)'
  for candidate; do "$candidate" -Ic "$probe" 2>/dev/null && return; done
}

find_hardware() {  # By the same signs as JAX, which is not installed yet.
  if grep -qsFf "$root/vocoder_tpu/training/tpu_pci_ids.txt" /sys/bus/pci/devices/*/uevent; then echo tpu
  elif [[ -e /dev/nvidiactl ]]; then echo cuda12
  # WSL2 has this device for a GPU of any make, and the library only for NVIDIA's.
  elif [[ -e /dev/dxg && -e /usr/lib/wsl/lib/libcuda.so.1 ]]; then echo cuda12
  else echo cpu; fi
}

get_uv() {  # Any Python will do, given either pip or venv.
  uv=$(command -v uv) && [[ $uv != "$envs"/* ]] && return
  uv=$envs/uv/bin/uv
  [[ -e $envs/uv/ready ]] && return
  rm -rf "$envs/uv"
  local pip=("$installer" -m pip)
  if ! "${pip[@]}" --version &>/dev/null; then
    "$installer" -m venv "$envs/uv/pip" || die "this Python has neither pip nor venv; install either, or uv"
    pip=("$envs/uv/pip/bin/python" -m pip)
  fi
  PIP_REQUIRE_VIRTUALENV=0 PIP_ROOT_USER_ACTION=ignore "${pip[@]}" install --quiet \
    --target "$envs/uv" --constraint requirements/lock.txt uv && touch "$envs/uv/ready"
}

install() {
  local status=0 again=
  [[ -e $venv/unfinished ]] && again=1  # A killed install can leave half a package.
  touch "$venv/unfinished"
  if [[ $1 == torch ]]; then  # pip, because it heeds a pip.conf that offers the small CPU build.
    "$venv/bin/python" -m pip install ${again:+--force-reinstall} --constraint requirements/lock.txt torch >&2
  else
    local wanted=(--editable ".[$1]")
    [[ $1 == base ]] && wanted=(--editable . "jax[$jax]" --requirement requirements/tools.txt)
    "$uv" pip install --quiet --python "$venv" --compile-bytecode ${again:+--reinstall} \
      --constraint requirements/lock.txt --build-constraint requirements/lock.txt \
      --override requirements/overrides.txt "${wanted[@]}"
  fi || status=$?
  # Only a signal stops an installer midway, and only a success repairs that.
  if ((status == 0)) || [[ -z $again && $status -lt 128 ]]; then rm "$venv/unfinished"; fi
  return $status
}

ready() { [[ -x $venv/bin/python && -e $venv/ready-$pins-$1 ]]; }

set_up() (  # Installs "base" or an extra, once however many of us ask.
  cd "$root" && mkdir -p "$envs" && exec 9>"$envs/lock" || exit
  "$installer" -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)' || exit  # macOS has no flock(1).
  ready "$1" && exit
  say "installing the $1 packages in $venv"
  get_uv || exit
  if [[ $1 == base ]]; then
    rm -rf "$venv" && "$uv" venv --quiet --no-project --python "$python" "$venv" || exit
  fi
  install "$1" && touch "$venv/ready-$pins-$1"
)

case ${1:-} in
  '' | -h | --help) set -- --help ;;
  -*) set -- train "$@" ;;
esac

case "$* " in
  'test '* | 'exec '*) extra=beam,dev,onnx ;;
  *' --help '* | *' -h '*) extra=base ;;
  'export'*' --format'[=\ ]'torch '*) extra=torch ;;
  'export'*' --format'[=\ ]'onnx '*) extra=onnx ;;
  'prepare'*' --beam_pipeline_options'[=\ ]*) extra=beam ;;
  'evaluate '*) extra=pesq ;;
  *) extra=base ;;
esac

jax=${VOCODER_TPU_JAX:-$(find_hardware)}
[[ $jax =~ ^(tpu|cuda12|cuda13|cpu)$ ]] || die "VOCODER_TPU_JAX must be tpu, cuda12, cuda13 or cpu"
[[ $extra == torch ]] && jax=cpu  # PyTorch's CUDA libraries would overwrite JAX's.

if [[ -n ${PYTHON:-} ]]; then
  found=$(find_python "$PYTHON") || die "PYTHON=$PYTHON is not Python 3.11 or newer"
else
  found=$(find_python python3 python3.{12,13,11,14} python) || found='3.12 3.12'
fi
read -r version python <<<"$found"
installer=$python
[[ $python == /* ]] || installer=python3

venv=$envs/$version-$jax
pins=$({ echo "$root"; cat "$root"/setup.cfg "$root"/requirements/*.txt; } | cksum | cut -d' ' -f1)

ready base || set_up base || die "could not set up $venv"
if ! ready "$extra" && ! set_up "$extra"; then
  [[ $extra == pesq ]] || die "could not install the $extra packages"
  say "going on without PESQ, which needs a C compiler and Python's headers"
fi

export PATH=$venv/bin:$PATH VOCODER_TPU_RUN_SH=$0  # For the commands that it suggests.
# Without huge pages, page faults take a fifth of a step on a CPU.
[[ $jax == cpu ]] && export GLIBC_TUNABLES=${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1}
case $1 in
  test) cd "$root" && exec python -m pytest -n 2 --dist loadfile "${@:2}" ;;
  exec) exec "${@:2}" ;;
  *) exec python -P -m vocoder_tpu "$@" ;;  # -P: the caller's files must not shadow modules.
esac
