#cloud-config
# Installs spot-agent on Container-Optimized OS, which forgets /etc and runs this
# file again at every boot. Copy the .tar.gz to a bucket that the VM may read,
# and put its name below.

write_files:
  - path: /etc/spot-agent/conf.d/workload.yaml
    content: |
      handlers:
        - name: worker
          stop: {unit: worker.service}
          optional: true

  - path: /etc/spot-agent/install.sh
    content: |
      set -eu
      object=BUCKET/spot-agent_0.2.0_linux_amd64.tar.gz
      # One of the few places that are writable, executable and kept.
      home=/var/lib/google/spot-agent
      archive=$home/${object##*/}
      mkdir -p "$home"
      if [ ! -e "$archive" ]; then
        token=$(curl -fsS --retry 5 -H 'Metadata-Flavor: Google' \
          http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token |
          sed 's/.*"access_token" *: *"\([^"]*\)".*/\1/')
        echo "Authorization: Bearer $token" |
          curl -fsS --retry 5 -H @- -o "$archive.part" "https://storage.googleapis.com/$object"
        sync "$archive.part"
        mv "$archive.part" "$archive"
      fi
      tar -C "$home" -xzf "$archive"
      sh "${archive%.tar.gz}/install.sh" "$home/bin"

runcmd:
  - [sh, /etc/spot-agent/install.sh]
