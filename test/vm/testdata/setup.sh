# Runs once in the guest, before the snapshot from which every test starts.
cd /opt/test
for program in note job saver query answer; do install "$program" /usr/bin/; done
chmod 777 /data
install -m 666 /dev/null /data/log

# Nothing reaches the disk unless something syncs it. Not 0: that wakes the
# flusher at each first write, and it empties a control group that seldom writes.
echo 360000 >/proc/sys/vm/dirty_writeback_centisecs

unit() { cat >"/etc/systemd/system/$1.service"; }

# The metadata server outlives the workloads, and the package. The real one is
# outside the VM, so nothing inside may starve it.
unit simulator <<'UNIT'
[Unit]
DefaultDependencies=no
[Service]
ExecStart=/opt/test/simulator simulate --listen 127.0.0.1:8169
Slice=-.slice
CPUWeight=10000
UNIT
ln -s ../simulator.service /etc/systemd/system/sysinit.target.wants/

# None of these is enabled, so no target orders them at shutdown.
unit trainer <<'UNIT'
[Service]
ExecStart=/usr/bin/job trainer
Restart=always
UNIT
unit stubborn <<'UNIT'
[Service]
ExecStart=/usr/bin/job stubborn ignore
Restart=always
TimeoutStopSec=infinity
UNIT
# A unit that only groups others, as Debian's postgresql.service does.
unit database <<'UNIT'
[Unit]
Wants=shard.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
UNIT
unit shard <<'UNIT'
[Unit]
PartOf=database.service
Before=database.service
[Service]
ExecStart=/usr/bin/job shard
ExecStop=/bin/sleep 1
Restart=always
UNIT
# No handler names these three.
unit saver <<'UNIT'
[Service]
ExecStart=/usr/bin/saver
KillMode=mixed
UNIT
for server in unix:/run/store.sock tcp:127.0.0.1:5555; do
	unit "${server%%:*}-store" <<UNIT
[Service]
ExecStart=/usr/bin/systemd-socket-activate --listen ${server#*:} --accept --inetd /usr/bin/answer
ExecStopPost=/usr/bin/note %N died
StandardError=null
UNIT
done

# Debian's 90 s can pass on a slow host.
printf '[Service]\nTimeoutStopSec=10min\n' >/etc/systemd/system/google-shutdown-scripts.service.d/patience.conf

tar -xOf spot-agent_*.tar.gz --wildcards '*/usr/bin/spot-agent' >simulator
chmod +x simulator
systemctl start simulator trainer
until [ -e /data/trainer.pid ] && curl -so /dev/null 127.0.0.1:8169; do sleep 0.2; done
dpkg -i spot-agent_*.deb
