#!/bin/sh
# Unpacks the criu of Debian testing, with its libraries, into DIR, and makes DIR/bin/criu start it.
# The tests outside the guest run on the host's kernel, and the criu of a stable release
# is often too old for that. Needs Debian and root.
set -eu
dir=${1:?usage: criu.sh DIR}
stamp=$(sha256sum <"$0")
[ "$(cat "$dir/stamp" 2>/dev/null)" = "$stamp" ] && exit

"$(dirname "$0")/debian-tools.sh" mmdebstrap debian-archive-keyring
mirror() { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p; }
[ -n "$(mirror)" ] || apt-get update -qq
rm -rf "$dir"
mkdir -p "$dir/bin"
# A mirror's copy of testing expires within a week. Its signature is still checked.
mmdebstrap --quiet --variant=extract --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--aptopt='Acquire::Check-Valid-Until "false"' --include=criu testing "$dir/root" "$(mirror)"

libraries=$dir/root/usr/lib/$(uname -m)-linux-gnu
cat >"$dir/bin/criu" <<SCRIPT
#!/bin/sh
exec '$(ls "$libraries"/ld-linux-*)' --library-path '$libraries' '$dir/root/usr/sbin/criu' "\$@"
SCRIPT
chmod +x "$dir/bin/criu"
echo "$stamp" >"$dir/stamp"
