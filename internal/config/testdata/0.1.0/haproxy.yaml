# HAProxy: leave the load balancer, then finish the requests in progress.

# Point the health check of the load balancer at /ready on this port. It fails from the notice on.
listen: ":9740"

handlers:
  - name: haproxy
    type: drain
    delay: 10s       # the health check's interval times its unhealthy threshold
    signal: SIGUSR1  # SIGTERM, and so a stop of its unit, would drop the requests
    process: {pidfile: /run/haproxy.pid}
    until: {exit: true}
    resume: [systemctl, start, haproxy]
