#!/bin/sh
# Fetches one file of a checkpoint with gcloud and jq, where there is no spot-agent.
# PATH is relative to the uploaded folder, or "." if one file was uploaded. OUTPUT
# appears only once all of it has been checked. A database comes with its companions, such as
# OUTPUT-wal. docs/reference/formats.md describes the store.
set -eu
umask 077
fail() { printf 'fetch-file: %s\n' "$*" >&2 && exit 1; }
[ $# = 3 ] || [ $# = 4 ] || fail "usage: $0 gs://BUCKET/PREFIX PATH OUTPUT [CHECKPOINT]"
store=${1%/} path=${2#./} output=$3 id=${4:-}
case $store/ in gs://my-bucket/*) fail "gs://my-bucket is only the manual's example, and may belong to anyone: use a bucket of your own" ;; esac
for program in gcloud jq; do command -v $program >/dev/null || fail "$program is not installed"; done
for ending in '' -journal -wal .wal -shm; do [ ! -e "$output$ending" ] || fail "$output$ending exists"; done
work=$(mktemp -d -- "$output.XXXXXX")
trap 'rm -rf -- "$work"' EXIT
trap 'exit 1' HUP INT TERM

# get OBJECT [-r FIRST-LAST]. In brackets, gcloud takes no character for a wildcard or a generation.
get() {
	name=$store/$1 && shift
	gcloud storage cat "$@" "$(printf %s "$name" | sed 's/[][*?#]/[&]/g')" </dev/null || fail "cannot read $name"
}
# verify FILE SHA256. Version 1 has no SHA-256, which is written as "-".
verify() { [ "$2" = - ] || [ "$(sha256sum <"$1")" = "$2  -" ]; }
stop='def stop: "fetch-file: \(.)\n" | halt_error(1);'

get spot-agent-manifest.json >"$work/manifest"
index=$(jq -r --arg id "$id" "$stop"'
	if .version > 2 then "the store has format \(.version), and this script reads up to 2" | stop else . end
	| first(.checkpoints[] | select(if $id == "" then .aside | not else .id == $id end)) // ("the store has no checkpoint \($id)" | stop)
	| "indexes/\(.index.id // .id).jsonl.gz \(.index.sha256 // "-")"' <"$work/manifest") && [ "$index" ] ||
	fail "found no index in $store/spot-agent-manifest.json"
get "${index% *}" >"$work/index.gz"
verify "$work/index.gz" "${index#* }" && gunzip <"$work/index.gz" >"$work/index" || fail "${index% *} is damaged"

# For each file, the plan has its size and its name here, then a line for each block, by pack. The first of
# each pack has the range to fetch. Names are compared in Base64, since they need not be UTF-8.
encode() { printf %s "$1" | base64 | tr -d '\n'; }
if [ "$path" = . ]; then stem=; else stem=$path; fi
jq -rs --arg path "$(encode "$path")" --arg journal "$(encode "$stem-journal")" \
	--arg wal "$(encode "$stem-wal")" --arg dotwal "$(encode "$stem.wal")" "$stop"'
	(.[0].lines.packs // 0) as $packs | (.[0].lines.blocks // 0) as $blocks | . as $lines
	| def find($name): first($lines[1 + $packs + $blocks:][] | select((.path_base64 // (.path | @base64)) == $name));
	def companion($name; $ending): find($name) | select(.type == "file") | .ending = $ending;
	(find($path) // ("the checkpoint has no \($path | @base64d | tojson)" | stop)),
	  companion($journal; "-journal"), companion($wal; "-wal"), companion($dotwal; ".wal")
	| "file\(.ending // "")" as $file
	| if .type != "file" then "it is a \(.type)\(if .target then " to \(.target | tojson)" else "" end), not a file" | stop
	  elif .target or .target_base64 then find(.target_base64 // (.target | @base64)) else . end
	| ["new", .size // 0, $file],
	  if .object and .size then [0, .size, 0, "-", "0-\(.size - 1)", .object] else
		[foreach .blocks[]? as $ref ({next: 0};
			.next as $at | (if $ref < 0 then {size: (-$ref)} else $lines[1 + $packs + $ref] end) | . + {at: $at, next: ($at + .size)};
			select(.sha256))]
		| group_by(.pack)[] | (map(.offset) | min) as $first | "\($first)-\((map(.offset + .size) | max) - 1)" as $range
		| .[0].range = $range | .[] | [.offset - $first, .size, .at, .sha256, .range // "-", $lines[1 + .pack].object]
	  end
	| map(tostring) | join("\t")' <"$work/index" >"$work/plan" || fail "nothing was fetched"

tab=$(printf '\t')
while IFS=$tab read -r offset size position sha256 range pack; do
	if [ "$offset" = new ]; then
		file=$work/$position
		dd bs=1 seek="$size" of="$file" </dev/null 2>/dev/null || fail "cannot make a file of $size bytes"
		continue
	fi
	[ "$range" = - ] || get "$pack" -r "$range" >"$work/pack"
	tail -c +$((offset + 1)) <"$work/pack" | head -c "$size" >"$work/block"
	[ "$(wc -c <"$work/block")" -eq "$size" ] && verify "$work/block" "$sha256" || fail "$pack is damaged"
	[ "$sha256" != - ] || echo "fetch-file: a version 1 checkpoint has no SHA-256, so only the size was checked" >&2
	# dd only seeks. What no block covers stays a hole.
	{ dd bs=1 seek="$position" conv=notrunc </dev/null 2>/dev/null && cat <"$work/block"; } 1<>"$file" || fail "cannot write $output"
done <"$work/plan"
# The database comes last, so that nobody opens it without its companions.
for ending in -journal -wal .wal ''; do [ ! -e "$work/file$ending" ] || mv -- "$work/file$ending" "$output$ending"; done
