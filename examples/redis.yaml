# Redis: acknowledge no more writes, then save. Reads go on.
# It needs Redis 6.2 or later (Ubuntu 22.04 has 6.0), and saves only the server on port 6379.
# It does not use SHUTDOWN, because systemd would start Redis again, and what that one
# acknowledged would be lost. A pause that someone else has begun is not lifted.

handlers:
  - name: redis
    type: checkpoint
    command: |
      redis-cli -e PING || exit
      timeout 1 redis-cli EVAL 'return 0' 0  # waits while writes are paused
      if [ $? != 124 ] || [ -e /run/spot-agent-paused-redis ] && touch /run/spot-agent-paused-redis; then
        redis-cli -e CLIENT PAUSE 3600000 WRITE
      elif [ "$SPOT_REASON" != periodic ]; then  # not ours to lift: have it last until the power is cut
        redis-cli -e CLIENT PAUSE $((SPOT_SECONDS_LEFT + 30))000 WRITE
      fi
    until:
      command: [redis-cli, -e, SAVE]  # tried again while a background save is in the way
    path: /var/lib/redis              # for an append-only file
    resume: |
      [ -e /run/spot-agent-paused-redis ] || exit 0
      redis-cli -e CLIENT UNPAUSE && rm /run/spot-agent-paused-redis
    # env: {REDISCLI_AUTH: "${file:/etc/spot-agent/redis-password}"}
