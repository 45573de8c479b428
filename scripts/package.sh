#!/bin/sh
# Packs one binary as deb, rpm and tar.gz. Run it through "make package".
# usage: package.sh BINARY OUT, with ARCH, VERSION and NFPM set, and bin/spot-agent built.
set -eu
umask 022
binary=$1
out=$(realpath "$2")
repo=$PWD
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
name=spot-agent_${VERSION#v}_linux_$ARCH
stage=$work/$name
put() { mkdir -p "$(dirname "$stage/$1")" && cat >"$stage/$1"; }

install -D "$binary" "$stage/usr/bin/spot-agent"
put config.yaml <packaging/config.yaml

lib=usr/lib/systemd
enabled=''
for file in systemd/*.service; do
	unit=${file#systemd/}
	put "$lib/system/$unit" <"$file"
	if grep -q '^\[Install\]' "$file"; then enabled="$enabled $unit"; fi
done
for type in service scope mount; do
	put "$lib/system/$type.d/10-spot-agent.conf" <systemd/before-guard.conf
done
for unit in spot-agent-guard google-shutdown-scripts; do
	put "$lib/system/$unit.service.d/10-spot-agent.conf" <systemd/not-before-guard.conf
done
for script in packaging/scripts/*; do
	sed "s/ @ENABLED_UNITS@/$enabled/" "$script" | put "${script#packaging/}"
done

put usr/share/spot-agent/config.schema.json <docs/config.schema.json
for file in fetch-file.sh train.py huggingface/train.py lightning/train.py torchrun/train.py lammps/in.melt; do
	put "usr/share/spot-agent/$file" <"examples/$file"
done
man=$stage/usr/share/man/man8
mkdir -p "$man"
CGO_ENABLED=0 go run -C tools/man -trimpath . "$man"
gzip -9n "$man"/*.8
# Debian's zsh reads vendor-completions, and the others site-functions.
for completion in bash:bash-completion/completions/spot-agent fish:fish/vendor_completions.d/spot-agent.fish \
	zsh:zsh/vendor-completions/_spot-agent zsh:zsh/site-functions/_spot-agent; do
	bin/spot-agent completion "${completion%%:*}" >"$work/completion"
	put "usr/share/${completion#*:}" <"$work/completion"
done

cd "$stage"
for format in deb rpm; do
	"$NFPM" package --config "$repo/packaging/nfpm.yaml" --packager $format --target "$out" >/dev/null
done
install "$repo/packaging/install.sh" .
tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -czf "$out/$name.tar.gz" "$name"
