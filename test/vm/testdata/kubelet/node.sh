# Makes a Kubernetes node of the guest. $1 is the node's name,
# $2 the address at which it looks for the API server, and $3 the kubelet's port.
cd /opt/test
name=$1 api_server=$2 port=$3
unit() { cat >"/etc/systemd/system/$1.service"; }

dpkg-deb --fsys-tarfile spot-agent_*.deb | tar -xO ./usr/bin/spot-agent >simulator
chmod +x simulator
unit simulator <<'UNIT'
[Unit]
DefaultDependencies=no
[Service]
ExecStart=/opt/test/simulator simulate --listen 127.0.0.1:8169
[Install]
WantedBy=sysinit.target
UNIT

# The network is outside the VM, so it is there from first to last, and nothing inside may starve it.
unit relay <<UNIT
[Unit]
DefaultDependencies=no
Wants=dev-virtio\x2dports-relay.device
After=dev-virtio\x2dports-relay.device
[Service]
ExecStart=/opt/test/relay /dev/virtio-ports/relay $api_server 127.0.0.1:$port
Slice=-.slice
CPUWeight=10000
[Install]
WantedBy=sysinit.target
UNIT

# A kubelet wants an address that is not on loopback. This one leads nowhere.
unit kubelet <<UNIT
[Unit]
Wants=containerd.service
After=containerd.service relay.service
[Service]
Type=notify
ExecStartPre=-/bin/sh -c 'ip link add node type dummy && ip address add 192.0.2.1/32 dev node'
ExecStart=/opt/test/kubelet --config=/opt/test/kubelet.yml --kubeconfig=/opt/test/kubelet.kubeconfig --port=$port \
	--hostname-override=$name --node-ip=192.0.2.1 --node-labels=cloud.google.com/gke-spot=true --v=1
[Install]
WantedBy=multi-user.target
UNIT

mkdir -p /etc/cni/net.d
# The pods use the host's network, but a node is not ready without a config for the others.
echo '{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}' >/etc/cni/net.d/none.conf
cat >/etc/containerd/config.toml <<'TOML'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.test/box:v1"
# The guest has no apparmor_parser.
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
TOML
systemctl start containerd

# One image serves as the pause container and as every workload.
mkdir -p box/bin
cp /bin/busybox box/bin/
ln -s busybox box/bin/sh
tar -C box -cf layer.tar bin
cat >image.json <<JSON
{"architecture": "amd64", "os": "linux", "config": {"Cmd": ["/bin/busybox", "sleep", "inf"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -d' ' -f1)"]}}
JSON
echo '[{"Config": "image.json", "RepoTags": ["registry.test/box:v1"], "Layers": ["layer.tar"]}]' >manifest.json
tar -c manifest.json image.json layer.tar | ctr --namespace k8s.io images import -
ctr --namespace k8s.io images import --index-name registry.test/spot-agent:v1 agent-image.tar
systemctl enable --now simulator relay kubelet
sync
