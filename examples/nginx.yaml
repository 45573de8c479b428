# nginx: leave the load balancer, then finish the requests in progress.

# Point the health check of the load balancer at /ready on this port. It fails from the notice on.
listen: ":9740"

handlers:
  - name: nginx
    type: drain
    delay: 10s       # the health check's interval times its unhealthy threshold
    signal: SIGQUIT  # SIGTERM would drop the requests
    process: {pidfile: /run/nginx.pid}
    until: {exit: true}
    # Starts the units that were asked, if they are nginx's own, and no worker takes requests.
    # A restart also replaces an nginx that still waits for its last request.
    resume: |
      pgrep -P "$(cat /run/nginx.pid 2>/dev/null)" -f 'worker process *$' >/dev/null 2>&1 ||
        printf '%s\n' $SPOT_UNITS | grep nginx | xargs -rd '\n' systemctl restart
