# Chat webhook: say which VM is going, and why.
# Slack, Google Chat and Mattermost read `text`; for Discord call it `content`.

handlers:
  - name: webhook
    http:
      url: ${file:/etc/spot-agent/webhook-url}  # EDIT: put the URL in this file, with mode 600
      json:
        text: "${SPOT_INSTANCE} in ${SPOT_ZONE} is going down: ${SPOT_REASON}"
    timeout: 10s
