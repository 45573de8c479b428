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
    resume: [systemctl, start, nginx]
