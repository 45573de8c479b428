//go:build vm

package vm

import (
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"spot-agent/test/internal/guide"
)

// The guides for GKE and for a handler type need no VM: test/kube and test/guides follow those.
func TestExtraGuides(t *testing.T) {
	for _, name := range []string{"batch-job", "training-run", "web-service", "shutdown-script", "fleet"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &reader{t: t, project: newProject(t)}
			for _, step := range append(guide.Read(t, "install").Steps, guide.Read(t, name).Steps...) {
				r.take(step)
			}
		})
	}
}

// reader follows a guide as the user alice.
type reader struct {
	t *testing.T
	*project
}

const mainConfig = "/etc/spot-agent/config.yaml"

// looking matches the commands that change nothing. A reader repeats those until the job has got that far.
var looking = regexp.MustCompile(`^(sudo )?(spot-agent (status|report|fleet|job (list|logs))|journalctl|tail|grep|cat|curl) `)

func (r *reader) take(step guide.Step) {
	switch {
	case step.Path != "":
		r.save(step.Path, step.Content)
	case step.Command == "make package": // make has done so for this test
	case strings.HasPrefix(step.Command, "gcloud "):
		r.t.Log("$ " + step.Command)
		r.gcloud(strings.Fields(step.Command)[1:])
	default:
		r.run(step)
	}
}

func (r *reader) save(name, content string) {
	r.files[name] = content
	switch {
	case name == mainConfig:
		r.vm().Write(name, unhurried+content)
	case path.IsAbs(name):
		r.vm().Write(name, content)
	default:
		r.vm().Write(path.Join("/home/alice", strings.TrimPrefix(name, "~")), content)
		r.vm().Run("chown -R alice: /home/alice")
	}
}

func (r *reader) run(step guide.Step) {
	g := r.vm()
	g.Write("/run/typed.sh", "cd \"$(cat ~/.cwd)\"\n"+step.Command+"\nstatus=$?; pwd >~/.cwd; exit $status\n")
	var output string
	var failure error
	_ = poll(step.Command, func() (bool, error) { // what is wrong shows below
		// Through a file, which a command in the background may keep open.
		output, failure = g.Try("trap 'cat /run/printed' EXIT; runuser -u alice -- bash /run/typed.sh </dev/null >/run/printed 2>&1")
		return failure == nil && step.Missing(output) == "" || !looking.MatchString(step.Command+" "), nil
	})
	r.t.Logf("$ %s\n%s", step.Command, output)
	if failure != nil {
		r.t.Fatal(failure)
	}
	if line := step.Missing(output); line != "" {
		r.t.Errorf("the guide shows a line that is not there: %s", line)
	}
	if _, resumed, found := strings.Cut(output, "resumed at step "); found {
		if at, _ := strconv.Atoi(resumed); r.stepAtNotice == 0 || at < r.stepAtNotice {
			r.t.Errorf("the job had reached step %d, and resumed at %s", r.stepAtNotice, resumed)
		}
	}
	if strings.Contains(step.Command, "dpkg -i") {
		g.Run("sed -i '1i " + strings.TrimSpace(unhurried) + "' " + mainConfig + "; systemctl reload spot-agent")
		awaitProtection(g)
	}
}
