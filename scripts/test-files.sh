#!/bin/sh
# Runs only the tests of those files in which a line matches REGEXP, so that a
# build tag does not run the rest of their packages again. FLAGs are for go test.
set -eu
regexp=${1:?usage: test-files.sh REGEXP FLAG...}
shift

files=$(grep -rlE --include='*_test.go' "$regexp" .) || { echo "no test file matches $regexp" >&2; exit 1; }
failed=0
for package in $(echo "$files" | xargs dirname | sort -u); do
	names=$(grep -lE "$regexp" "$package"/*_test.go | xargs sed -nE 's/^func (Test\w+)\(\w+ \*testing\.T\).*/\1/p' | paste -sd '|')
	[ -n "$names" ] || continue # helpers only
	go test -count=1 -run "^($names)\$" "$@" "$package" || failed=1
	ran=yes
done
: "${ran:?no test is in the files that match $regexp}"
exit $failed
