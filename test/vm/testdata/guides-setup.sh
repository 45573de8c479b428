# Turns the tests' guest into the Debian image that a guide starts from: no agent,
# a user with sudo, and a metadata server and a bucket that are there before the VM.
dpkg -P spot-agent
# The guest has no network, and has all that the guides install with apt.
: >/etc/apt/sources.list

cat >/etc/sudoers.d/alice <<'RULES'
alice ALL=NOPASSWD: ALL
Defaults env_keep += "GCE_METADATA_HOST STORAGE_EMULATOR_HOST"
RULES
echo 'DefaultEnvironment=STORAGE_EMULATOR_HOST=127.0.0.1:4443' >>/etc/systemd/system.conf.d/test.conf

# The bucket's disk is mounted out of systemd's sight, so that no shutdown takes it away.
cat >/etc/systemd/system/cloud.service <<'UNIT'
[Unit]
DefaultDependencies=no
Wants=dev-vdb.device
After=dev-vdb.device simulator.service
Before=sysinit.target
[Service]
ExecStart=/usr/bin/unshare --mount sh -c 'mount /dev/vdb /mnt; mkdir -p /mnt/buckets; exec /opt/test/fake-gcs-server -log-level error -scheme http -host 127.0.0.1 -port 4443 -backend filesystem -filesystem-root /mnt/buckets'
ExecStartPost=/bin/sh -ec 'until curl -so /dev/null 127.0.0.1:4443 && curl -so /dev/null 127.0.0.1:8169; do sleep 0.2; done; . /opt/test/metadata.sh'
UNIT
ln -s ../cloud.service /etc/systemd/system/sysinit.target.wants/
