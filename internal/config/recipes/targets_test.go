package recipes

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spot-agent/internal/proc"
)

func TestAMatchTakesTheProgramAndNoBystander(t *testing.T) {
	training := map[string]bool{
		"python train.py": true,
		"/venv/bin/python3.12 -u /srv/train.py --lr 1":            true,
		"less /home/me/python/train.py":                           false,
		"docker run image python train.py":                        false,
		"ssh gpu-2 python train.py":                               false,
		"python3 plot.py train.py.log":                            false,
		"python -X dev -W ignore -u train.py":                     true,
		"python3.13t -uW error -Ximporttime ./train.py":           true,
		"/my~venv/bin/python -W ignore:old~call /my~job/train.py": true,
		"python lint.py train.py":                                 false,
		"python -u /venv/bin/black src/train.py":                  false,
		"python -Wignore lint.py train.py":                        false,
		"python -m accelerate.commands.launch train.py":           false,
		"python -umpylint train.py":                               false,
		"python -c edit() train.py":                               false,
		"python - train.py":                                       false,
		"python my~train.py":                                      false,
		"/opt/python/bin/ruff train.py":                           false,
		"python3 pretrain.py":                                     false,
	}
	for name, lines := range map[string]map[string]bool{
		"python": training, "lightning": training, "huggingface": training, "torchrun": training,
		"lammps": {
			"lmp -in in.melt":                     true,
			"/opt/lammps/bin/lmp_mpi -in in.melt": true,
			"mpirun -np 4 lmp -in in.melt":        false,
			"tail -f lmp":                         false,
			"/opt/lmp/bin/plot":                   false,
			"lmplot in.melt":                      false,
		},
		"celery": {
			"/venv/bin/python /venv/bin/celery -A app worker":          true,
			"python3 -m celery -A worker worker --detach":              true,
			"python3 /usr/bin/celery worker -l info":                   true,
			"[celeryd: celery@vm:MainProcess] -active- (worker)":       true,
			"python -X dev -m celery -q --app=app -b redis:// worker":  true,
			"python -um celery -Aapp --workdir /srv --no-color worker": true,
			"python /venv/bin/watchmedo auto-restart celery worker":    false,
			"python lint.py celery worker":                             false,
			"python -m celery -q -A worker -b redis:// beat":           false,
			"python -m celery multi start worker -A app":               false,
			"[celeryd: celery@vm:ForkPoolWorker-1]":                    false,
			"python3 /usr/bin/celery -A worker beat":                   false,
			"python3 /usr/bin/celery -A app.worker flower --port 5555": false,
			"docker run image python -m celery -A app worker":          false,
		},
	} {
		for line, want := range lines {
			args := strings.Fields(line)
			for i := range args {
				args[i] = strings.ReplaceAll(args[i], "~", " ") // a space inside an argument
			}
			if pattern := (Recipe{Name: name}).match(); proc.Matches(pattern, args) != want {
				t.Errorf("%s: /%s/ on %q gives %t", name, pattern, line, !want)
			}
		}
	}
}

func TestContainersOutlastWhatUsesThem(t *testing.T) {
	recipes, err := Named("docker", "celery", "gitlab-runner", "nomad", "redis")
	if err != nil {
		t.Fatal(err)
	}
	text := Combine(recipes, "")
	for _, want := range []string{"docker\n    after: [celery-abort, gitlab-runner-abort, nomad]", "redis\n    after: [celery-abort, gitlab-runner-abort, nomad, docker]"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func TestAJobsContainerIsLeftToItsScheduler(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Api-Version", "1.41")
			fmt.Fprint(w, `[{"Names": ["/cache"], "Labels": {"tier": "db"}},
				{"Names": ["/runner-1-build"], "Labels": {"com.gitlab.gitlab-runner.managed": "true"}},
				{"Names": ["/web-5f3a"], "Labels": {"com.hashicorp.nomad.alloc_id": "5f3a"}}]`)
		}))
	}()
	t.Setenv("DOCKER_HOST", "unix://"+socket)
	if found, _ := containers(t.Context(), &machine{processes: []process{{name: "dockerd"}}}); found != `["cache"]` {
		t.Errorf("found %s", found)
	}
}

// Go catches every signal that it is not told to ignore, so this process can play both parts.
func TestAScriptThatWouldDieOfItsSignalIsReported(t *testing.T) {
	doubts := func() []error {
		m := &machine{processes: []process{{pid: os.Getpid(), args: []string{"python3", "/none/train.py"}}}}
		m.recipes(t.Context())
		return m.doubts
	}
	signal.Ignore(syscall.SIGUSR1)
	if got := doubts(); len(got) != 1 || !strings.Contains(got[0].Error(), "train.py (pid") || !strings.Contains(got[0].Error(), "SIGUSR1") {
		t.Errorf("doubts: %v", got)
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1)
	if got := doubts(); got != nil {
		t.Errorf("doubts: %v", got)
	}
}
