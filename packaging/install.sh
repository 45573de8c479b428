#!/bin/sh
# Installs, upgrades or removes spot-agent from this unpacked archive.
#
#   install.sh             under /usr/local
#   install.sh DIR         the binary in DIR and the units in /etc, for a
#                          read-only /usr, as on Container-Optimized OS
#   install.sh --remove [DIR]
set -eu
umask 022
cd "$(dirname "$0")"

remove=false
if [ "${1-}" = --remove ]; then
	remove=true
	shift
fi
bin=${1-/usr/local/bin}
case $bin in
[!/]* | "" | *[!A-Za-z0-9/._-]*)
	echo "usage: install.sh [--remove] [DIR], where DIR is a plain absolute path" >&2
	exit 2
	;;
esac

# Prints where a file of the archive goes, or nothing if it is left out.
place() {
	case $bin:$1 in
	*:usr/bin/*) echo "$bin/${1#usr/bin/}" ;;
	/usr/local/bin:*) echo "/usr/local/${1#usr/}" ;;
	*:usr/lib/systemd/system/*) echo "/etc/${1#usr/lib/}" ;;
	esac
}
relocate() { sed "s|/usr/bin/spot-agent|$bin/spot-agent|" "$1"; }

# The archive of the first release had this file, which can shorten the owner's limit.
rm -f "$(place usr/lib/systemd/logind.conf.d/10-spot-agent.conf)"

if $remove; then
	sh scripts/preremove remove
	find usr -type f | while read -r file; do rm -f "$(place "$file")"; done
	exec sh scripts/postremove remove
fi

[ -e "$(place usr/lib/systemd/system/spot-agent.service)" ] || sh scripts/preinstall install
find usr -type f | while read -r file; do
	target=$(place "$file")
	case $target in
	"") ;;
	*.service) mkdir -p "${target%/*}" && relocate "$file" >"$target" ;;
	"$bin"/*) install -D "$file" "$target.new" && mv "$target.new" "$target" ;;
	*) install -D -m 644 "$file" "$target" ;;
	esac
done
mkdir -p /etc/spot-agent/conf.d
[ -e /etc/spot-agent/config.yaml ] || install -m 644 config.yaml /etc/spot-agent/
sh -c "$(relocate scripts/postinstall)"
