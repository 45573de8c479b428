#!/bin/sh
# Installs QEMU and builds the Debian guest of the VM tests in DIR: vmlinuz,
# initrd.img and root.img. Does nothing when DIR was built by this very script.
# Needs Debian and root.
set -eu
dir=${1:?usage: vm-image.sh DIR}
PATH=$PATH:/usr/sbin:/sbin

"$(dirname "$0")/debian-tools.sh" qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs

stamp=$(sha256sum <"$0")
[ "$(cat "$dir/stamp" 2>/dev/null)" = "$stamp" ] && exit

echo "building the guest image in $dir"
mirror() { apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p; }
[ -n "$(mirror)" ] || apt-get update -qq
mkdir -p "$dir"
work=$(mktemp -d "$dir.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

mmdebstrap --quiet --variant=apt \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--include='systemd systemd-sysv libpam-systemd dbus dbus-user-session udev kmod
		iproute2 procps passwd curl tmux busybox-static e2fsprogs qemu-guest-agent
		tiny-initramfs linux-image-cloud-amd64 google-guest-agent docker.io rpm acpid
		criu python3-minimal libpython3-stdlib lame sudo' \
	bookworm "$root" "$(mirror)"

echo '/dev/vda / ext4 defaults 0 0' >"$root/etc/fstab"
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
mkdir -p "$root/data" "$root/opt/test"
chroot "$root" useradd --create-home --shell /bin/bash alice

# The tests' way in. It has no default dependencies, so it outlives the workloads.
cat >"$root/etc/systemd/system/test-control.service" <<'UNIT'
[Unit]
DefaultDependencies=no
Wants=dev-virtio\x2dports-control.device
After=dev-virtio\x2dports-control.device
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/sbin/qemu-ga --path /dev/virtio-ports/control --statedir /run
Restart=always
RestartSec=1
KillMode=process

[Install]
WantedBy=sysinit.target
UNIT

# Google's runner asks the real metadata server for the script, so the unit
# stays as Debian ships it and runs the test's script directly.
mkdir -p "$root/etc/systemd/system/google-shutdown-scripts.service.d"
cat >"$root/etc/systemd/system/google-shutdown-scripts.service.d/test.conf" <<'UNIT'
[Service]
ExecStop=
ExecStop=/bin/sh /opt/test/shutdown-script
UNIT
: >"$root/opt/test/shutdown-script"

# Every program that systemd starts looks for its metadata on loopback.
mkdir -p "$root/etc/systemd/system.conf.d"
cat >"$root/etc/systemd/system.conf.d/test.conf" <<'UNIT'
[Manager]
DefaultDeviceTimeoutSec=10min
DefaultTimeoutStartSec=10min
DefaultEnvironment=GCE_METADATA_HOST=127.0.0.1:8169
UNIT

units=$root/etc/systemd/system
ln -s ../test-control.service "$units/sysinit.target.wants/"
rm "$units"/*.wants/docker.* "$units"/*.wants/containerd.service "$units"/*.wants/acpid.*
for unit in google-guest-agent.service google-startup-scripts.service getty.target apt-daily.timer \
	apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer; do
	ln -s /dev/null "$units/$unit"
done
ln -sf /lib/systemd/system/google-shutdown-scripts.service "$units/multi-user.target.wants/"

kernel=$(ls "$root/lib/modules")
chroot "$root" mktirfs -o /boot/test.img -m no -M no --include-modules=virtio_pci,virtio_blk "$kernel"
mv "$root/boot/test.img" "$dir/initrd.img"
mv "$root/boot/vmlinuz-$kernel" "$dir/vmlinuz"
mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d "$root" "$work/root.img" 2G >/dev/null
mv "$work/root.img" "$dir/root.img"
echo "$stamp" >"$dir/stamp"
