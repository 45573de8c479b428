# Redis: acknowledge no more writes, then save. Reads go on.
# It needs Redis 6.2 or later (Ubuntu 22.04 has 6.0), and saves only the server on port 6379.
# It does not use SHUTDOWN, because systemd would start Redis again, and what that one
# acknowledged would be lost.

handlers:
  - name: redis
    type: checkpoint
    command: [redis-cli, -e, CLIENT, PAUSE, "3600000", WRITE]
    until:
      command: [redis-cli, -e, SAVE]  # tried again while a background save is in the way
    path: /var/lib/redis              # for an append-only file
    resume: [redis-cli, -e, CLIENT, UNPAUSE]
    # env: {REDISCLI_AUTH: "${file:/etc/spot-agent/redis-password}"}
