#!/bin/sh
# Adds up the squares from 1 to STEPS, slowly. It starts from its checkpoint if
# there is one, and saves one on SIGUSR1.
set -eu
dir=${1:?usage: job.sh DIR STEPS [SECONDS_PER_STEP]} steps=$2 pause=${3:-1}

asked=no
trap 'asked=yes' USR1
mkdir -p "$dir/checkpoint"
echo $$ >"$dir/pid"

step=0 sum=0
if [ -e "$dir/checkpoint/progress" ]; then
	read -r step sum <"$dir/checkpoint/progress"
fi
echo "starting after step $step"

while [ "$step" -lt "$steps" ]; do
	sleep "$pause"
	step=$((step + 1))
	sum=$((sum + step * step))
	echo "step $step"
	if [ $asked = yes ]; then
		asked=no
		# Under another name first, so that a power cut leaves a whole file.
		echo "$step $sum" >"$dir/checkpoint/progress.tmp"
		mv "$dir/checkpoint/progress.tmp" "$dir/checkpoint/progress"
	fi
done
echo "done: $sum"
