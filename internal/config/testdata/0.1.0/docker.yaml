# Docker: stop containers all at once, with the time that is left as their grace.
# One that has to be killed gives `failed`. To stop a database after its clients, give it
# a handler of its own with `after: docker` and a `reserve`.

handlers:
  - name: docker
    stop:
      container: [web, worker]  # EDIT: names, or {label: com.docker.compose.project=shop}
