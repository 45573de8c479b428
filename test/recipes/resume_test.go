//go:build recipes

package recipes

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"spot-agent/test/internal/harness"
)

// replaceSystemctl puts a stand-in first on PATH. It logs every call but is-active,
// which succeeds once there is a file called active.
func (h *host) replaceSystemctl() {
	h.Write("bin/systemctl", "#!/bin/sh\n[ $1 != is-active ] || exec test -e $DIR/active\nprintf '%s\\n' \"$*\" >>$DIR/systemctl.log\n")
	harness.Must(h.t, os.Chmod(h.Path("bin/systemctl"), 0o755))
	h.Env = append(h.Env, "PATH="+h.Path("bin")+":"+os.Getenv("PATH"))
}

// placeIn makes a process seem to be in a control group, to this host alone.
func (h *host) placeIn(p *harness.Process, group string) {
	name := fmt.Sprint("cgroup-", p.PID())
	h.Write(name, "0::/"+group+"\n")
	harness.Must(h.t, unix.Mount(h.Path(name), fmt.Sprintf("/proc/%d/cgroup", p.PID()), "", unix.MS_BIND, ""))
}

// bootAndResume runs the agent of the next boot until its resumes have succeeded.
func (h *host) bootAndResume() {
	h.t.Helper()
	h.Reboot()
	agent := h.Daemon()
	harness.Eventually(h.t, "the resumes", func() bool {
		last := h.Status().LastEvent
		return last != nil && last.Settled
	})
	for _, handler := range h.Status().LastEvent.Handlers {
		if handler.Resume != nil && handler.Resume.Result.FellShort() {
			h.t.Fatalf("the resume of %s: %+v", handler.Name, handler.Resume)
		}
	}
	agent.Stop(unix.SIGTERM)
}

func (h *host) wantSystemctl(calls string) {
	h.t.Helper()
	if got := h.Read("systemctl.log"); got != calls {
		h.t.Errorf("systemctl was called with %q, want %q", got, calls)
	}
	h.Write("systemctl.log", "")
}

func TestOnlyTheClusterThatRanIsStarted(t *testing.T) {
	onHost(t, "postgresql", func(h *host) {
		h.Run(1, "rehearse", "--yes")
		h.wantSystemctl("")

		// postgresql.service would start every cluster.
		h.placeIn(startPostgres(h), `system.slice/system-postgresql.slice/postgresql@15-new\x2dmain.service`)
		h.preempt("postgresql=ok")
		h.bootAndResume()
		h.wantSystemctl(`start postgresql@15-new\x2dmain.service`)
	})
}

// startLookalike runs a script under a program's command line. It leaves on any signal.
func startLookalike(h *host, line, pidfile string) *harness.Process {
	args := strings.Fields(line)
	h.Write(args[1], "import os, signal, time\nfor s in signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1:\n"+
		"  signal.signal(s, lambda *_: os._exit(0))\nprint('up', flush=True)\ntime.sleep(3600)\n")
	cmd := h.Command("/usr/bin/python3")
	cmd.Args = args
	p := harness.Start(h.t, cmd)
	awaitMatch(h.t, p, "^up")
	if pidfile != "" {
		harness.Must(h.t, os.WriteFile(pidfile, fmt.Appendln(nil, p.PID()), 0o644))
	}
	return p
}

func TestAUnitIsStartedOnlyIfItRanTheProgram(t *testing.T) {
	t.Parallel()
	for recipe, c := range map[string]struct{ line, pidfile, verb, unit string }{
		"nginx":         {"nginx serve", "/run/nginx.pid", "restart", "nginx.service"},
		"haproxy":       {"haproxy serve", "/run/haproxy.pid", "start", "haproxy.service"},
		"postgresql":    {"postgres serve", "", "start", "postgresql-16.service"},
		"celery":        {"/usr/bin/python3 celery worker", "", "start", "celery@mail.service"},
		"buildkite":     {"buildkite-agent start", "", "start", "buildkite-agent@2.service"},
		"gitlab-runner": {"gitlab-runner run", "", "restart", "gitlab-runner.service"},
	} {
		t.Run(recipe, func(t *testing.T) {
			onHost(t, recipe, func(h *host) {
				h.Write("config.yaml", strings.Replace(h.Read("config.yaml"), "delay: 10s", "", 1))
				for group, calls := range map[string]string{
					"system.slice/" + c.unit:                                           c.verb + " " + c.unit,
					"user.slice/user-1000.slice/session-3.scope":                       "",
					"user.slice/user-1000.slice/user@1000.service/app.slice/" + c.unit: "",
					"system.slice/docker-5f3a.scope/system.slice/" + c.unit:            "",
					"system.slice/google-startup-scripts.service":                      "",
				} {
					h.placeIn(startLookalike(h, c.line, c.pidfile), group)
					h.Run(0, "rehearse", "--yes")
					h.wantSystemctl(calls)
				}
			})
		})
	}
}

func TestARunnerThatIsUpAgainIsNotRestarted(t *testing.T) {
	onHost(t, "gitlab-runner", func(h *host) {
		h.placeIn(startLookalike(h, "gitlab-runner run", ""), "system.slice/gitlab-runner.service")
		h.preempt("gitlab-runner=ok gitlab-runner-abort=skipped")
		h.Write("active", "")
		h.bootAndResume()
		h.wantSystemctl("")
	})
}

func TestAWorkerThatOnlyTheAbortReachedIsStartedToo(t *testing.T) {
	onHost(t, "celery", func(h *host) {
		const line = "/usr/bin/python3 celery worker"
		first := startLookalike(h, line, "")
		h.placeIn(first, "system.slice/celery@first.service")
		// It stands in for a task that lasts until the second worker is up.
		h.Write("config.yaml", strings.Replace(h.Read("config.yaml"), "until: {exit: true}", "until: {exit: true, command: test -e "+h.Path("release")+"}", 1))
		rehearsal := h.Start("rehearse", "--yes")
		first.Wait()
		h.placeIn(startLookalike(h, line, ""), "system.slice/celery@late.service")
		h.Write("release", "")
		rehearsal.Wait()
		h.wantSystemctl("start celery@late.service\nstart celery@first.service")
	})
}

func TestAnNginxThatStillDrainsIsReplacedAndAHealthyOneIsNot(t *testing.T) {
	onHost(t, "nginx", func(h *host) {
		h.Write("config.yaml", strings.Replace(h.Read("config.yaml"), "delay: 10s", "timeout: 2s", 1))
		held := make(chan struct{})
		serve(t, appAddress, func(_ http.ResponseWriter, r *http.Request) {
			close(held)
			<-r.Context().Done()
		})
		startServing := func() *harness.Process {
			server := startNginx(h)
			awaitListener(t, proxyAddress)
			h.awaitOutput("2", "pgrep", "-cf", "^nginx: worker process")
			h.placeIn(server, "system.slice/nginx.service")
			return server
		}
		server := startServing()
		client, err := net.Dial("tcp", proxyAddress)
		harness.Must(t, err)
		fmt.Fprint(client, "GET / HTTP/1.0\r\n\r\n")
		<-held
		h.Run(1, "rehearse", "--yes")
		h.wantSystemctl("restart nginx.service")
		harness.Must(t, client.Close())
		server.Wait()

		server = startServing()
		h.Preempt()
		server.Wait()
		startServing()
		h.bootAndResume()
		h.wantSystemctl("")
	})
}
