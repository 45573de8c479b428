# Turns a guest that has the package into the image of the campaign of power cuts.
# Emulation is slow and the campaign boots for each cut, so what it does not need goes.
systemctl stop spot-agent trainer simulator
cd /etc/systemd/system
rm sysinit.target.wants/simulator.service sysinit.target.wants/test-control.service
rm -rf /data/* /var/lib/spot-agent /var/log/journal /opt/test/*.deb /opt/test/*.rpm /opt/test/*.gz /opt/test/simulator \
	/opt/test/fake-gcs-server /usr/bin/docker* /usr/sbin/dockerd /usr/bin/containerd* /usr/bin/google_* /usr/lib/python3*
for unit in dev-hugepages.mount dev-mqueue.mount sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount \
	sys-kernel-tracing.mount proc-sys-fs-binfmt_misc.automount modprobe@.service kmod-static-nodes.service \
	google-shutdown-scripts.service getty-static.service serial-getty@.service ldconfig.service; do
	ln -sf /dev/null $unit
done
for unit in binfmt firstboot journal-flush machine-id-commit pstore random-seed remount-fs repart sysctl sysusers \
	tmpfiles-setup-dev tmpfiles-setup update-utmp update-utmp-runlevel user-sessions; do
	ln -sf /dev/null systemd-$unit.service
done
find /lib/systemd/system-generators -type f ! -name systemd-fstab-generator -delete
find /lib/udev/rules.d -type f ! -name 60-input-id.rules ! -name 70-power-switch.rules ! -name 99-systemd.rules -delete
printf 'button\nevdev\n' >/etc/modules-load.d/button.conf

add() { mkdir -p "$1.service.d" && cat >"$1.service.d/cuts.conf"; }
add systemd-udev-trigger <<'UNIT'
[Unit]
After=systemd-modules-load.service
[Service]
ExecStart=
ExecStart=udevadm trigger --action=add --subsystem-match=input --subsystem-match=block
UNIT

mkdir -p /mnt/store
echo '/dev/vdb /mnt/store ext4 defaults 0 0' >>/etc/fstab

# All that the agent and the workloads say leaves by the second serial port. So do marks of where the boot has got to.
port='StandardOutput=file:/dev/ttyS1
StandardError=inherit'
add spot-agent <<UNIT
[Service]
$port
ExecStart=
ExecStart=/usr/bin/spot-agent run --log-format json
UNIT
# Its errors stay with the journal, by which it knows that it is the restore at boot.
add spot-agent-restore <<UNIT
[Service]
StandardOutput=file:/dev/ttyS1
StandardError=journal
ExecStartPre=/bin/echo mark restore
UNIT
add spot-job@ <<UNIT
[Service]
$port
ExecStartPre=/bin/echo mark job %i
ExecStart=
ExecStart=/usr/bin/spot-agent job exec %i --log-format json
UNIT
cat >metadata.service <<UNIT
[Unit]
DefaultDependencies=no
[Service]
$port
ExecStart=/usr/bin/metadata
Slice=-.slice
UNIT
cat >shutdown-mark.service <<UNIT
[Service]
$port
Type=oneshot
RemainAfterExit=yes
ExecStop=/bin/echo mark shutdown
UNIT
cat >worker@.service <<UNIT
[Unit]
Requires=spot-agent-restore.service
After=spot-agent-restore.service
[Service]
$port
EnvironmentFile=/etc/spot-agent/%i.flags
ExecStart=/usr/bin/worker \$FLAGS
UNIT
# Where the boot stops for the snapshot.
cat >paused.service <<UNIT
[Unit]
Wants=systemd-logind.service dbus.service
After=systemd-logind.service dbus.service metadata.service
[Service]
$port
Type=oneshot
ExecStart=/bin/sh -c 'cat /usr/bin/spot-agent /usr/bin/worker /usr/sbin/criu >/dev/null; systemctl cat worker@ >/dev/null; echo mark paused'
UNIT
mkdir shutdown-mark.service.d # the unit that each seed has pull in its services
ln -s ../metadata.service sysinit.target.wants/
ln -s ../shutdown-mark.service multi-user.target.wants/
sync
