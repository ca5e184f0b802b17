#!/usr/bin/env bash
# Trains on spot TPUs, detached, and comes back after preemption. See docs/pods.md.
#
#   export ZONE=us-west4-a BUCKET=gs://my-bucket TPU=v5litepod-16
#   ./pod.sh start NAME --config=...   send this checkout and train, or resume
#   ./pod.sh check NAME --config=...   try that job for a few minutes, and give the TPU back
#   ./pod.sh status NAME
#   ./pod.sh logs NAME [WORKER]
#   ./pod.sh stop NAME                 save, then give the machines back
#   ./pod.sh delete NAME               give them back without saving; checkpoints stay
set -euo pipefail

die() { echo "pod.sh: $*" >&2; exit 1; }
usage() { sed -n '2,10s/^# \{0,1\}//p' "$0"; }

case ${1:-} in
  start | check | status | logs | stop | delete | keep | work) (($# > 1)) || die "which job? ./pod.sh $1 NAME" ;;
  -h | --help) usage; exit ;;
  *) usage >&2; exit 1 ;;
esac

python3 -Ic 'import sys; sys.exit(sys.version_info < (3, 8))' || die "this needs python3, 3.8 or newer"
export CLOUDSDK_CORE_DISABLE_PROMPTS=1
# -I: neither the caller's files nor their environment may shadow a module.
# The package's own __init__ needs a newer Python, so an empty one stands in for it.
exec python3 -IBc 'import sys, types
package = sys.modules["vocoder_tpu"] = types.ModuleType("vocoder_tpu")
package.__path__ = [sys.argv[1] + "/vocoder_tpu"]
from vocoder_tpu.pod.commands import main
main(*sys.argv[2:])' "$(dirname "$(realpath "$0")")" "$@"
