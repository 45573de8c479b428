#!/bin/sh
# Runs the shell command BACKGROUND while COMMAND runs, and needs both to pass.
# BACKGROUND gives way to COMMAND by NICENESS, and its output comes last.
set -eu
usage='usage: beside.sh NICENESS BACKGROUND COMMAND...'
niceness=${1:?$usage} background=${2:?$usage}
: "${3:?$usage}"
shift 2

log=$(mktemp)
trap 'rm -f "$log"' EXIT
# The shell has a background job ignore these two, and its tests would inherit that.
env --default-signal=INT,QUIT nice -n "$niceness" sh -c "$background" >"$log" 2>&1 &
pid=$! failed=
echo "== $(date +%T) $*"
"$@" || failed=$*
echo "== $(date +%T) meanwhile: $background"
wait $pid || failed="${failed:+$failed; }$background"
cat "$log"
[ -z "$failed" ] || { echo "== FAILED: $failed"; exit 1; }
