#cloud-config
# Installs spot-agent at the first boot of an image with cloud-init and dpkg.
# Copy the .deb to a bucket that the VM may read, and put its name below.

write_files:
  - path: /etc/spot-agent/conf.d/workload.yaml
    content: |
      handlers:
        - name: worker
          stop: {unit: worker.service}
          optional: true

  - path: /usr/local/sbin/install-spot-agent
    permissions: "0755"
    content: |
      #!/bin/sh
      set -eu
      object=BUCKET/spot-agent_0.2.0_amd64.deb
      work=$(mktemp -d)
      gcloud storage cp "gs://$object" "$work/spot-agent.deb"
      dpkg -i "$work/spot-agent.deb"
      rm -r "$work"

runcmd:
  - [/usr/local/sbin/install-spot-agent]
