package jobs

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/keeper"
	"spot-agent/internal/store/gcs"
	"spot-agent/internal/store/gcs/gcstest"
	"spot-agent/test/internal/harness"
)

// typed runs `job run` in a folder, on a VM whose config has no handler.
func (v *vm) typed(dir string, env []string, args ...string) *exec.Cmd {
	v.Configure("budget: 10m")
	for i := range args {
		args[i] = v.w.expand(args[i])
	}
	cmd := v.Command(harness.Binary(), append([]string{"job", "run", "sim", "--config", v.Path("config.yaml")}, args...)...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, env...)
	return cmd
}

func TestJobRunKeepsWhatWasTypedAsText(t *testing.T) {
	w := newWorld(t, "")
	v := w.newVM()
	args := []string{"a b", "${SPOT_OTHER}", "$${SPOT_X}", "${file:/etc/passwd}", "it's: \"#\n", "010", "", "--freeze", "~"}
	value := "${SPOT_HANDLER} $${x} ${file:/etc/passwd} ${\n: #"
	line := append([]string{"--", python, "-c", "import os, sys; print(sys.argv[1:], repr(os.environ['ODD']), os.getcwd())"}, args...)
	direct := exec.Command(line[1], line[2:]...)
	direct.Dir, direct.Env = w.Path("work"), []string{"ODD=" + value}
	unprotected, err := direct.Output()
	harness.Must(t, err)

	unprotected = bytes.Replace(unprotected, []byte("'~']"), []byte("'~', 'start-0']"), 1)
	p := harness.Start(t, v.typed(w.Path("work"), []string{"ODD=" + value}, append(line, "start-${SPOT_RESTARTS}")...))
	want(t, "the status", p.Wait(), 0)
	harness.WantText(t, p.Stdout.String(), string(unprotected), "it gets SIGTERM", w.Path("work")+" (4 files, ", "on this disk only")
	info, err := os.Stat(v.Path("conf.d/sim.yaml"))
	harness.Must(t, err)
	want(t, "the config's mode", info.Mode(), 0o600)
}

func TestJobRunLooksBehindSudo(t *testing.T) {
	w := newWorld(t, "")
	v := w.newVM()
	// The guest has the real one. This resets the environment as that does.
	harness.Must(t, os.Symlink("/bin/sh", w.Path("sudo")))
	w.Write("venv/bin/tool", "#!/bin/sh\necho \"$VIRTUAL_ENV $TYPED $SSH_AUTH_SOCK.\"\n")
	harness.Must(t, os.Chmod(w.Path("venv/bin/tool"), 0o755))
	cmd := v.typed(w.Path("work"), []string{"VIRTUAL_ENV=" + w.Path("venv"), "PATH=" + w.Path("venv/bin") + ":/usr/bin:/bin", "SSH_AUTH_SOCK=/gone"}, "--", "tool")
	cmd.Path, cmd.Args = w.Path("sudo"), append([]string{"sudo", "-c", `env -u VIRTUAL_ENV PATH=/usr/bin TYPED=after "$@"; exit $?`, "sudo"}, cmd.Args...)
	p := harness.Start(t, cmd)
	want(t, "the status", p.Wait(), 0)
	harness.WantText(t, p.Stdout.String(), w.Path("venv")+" after .\n")
}

func TestJobRunRefusesAndWritesNothing(t *testing.T) {
	w := newWorld(t, "")
	for text, c := range map[string]struct {
		dir  string
		args []string
	}{
		"is the whole machine":     {"/", []string{"--upload", "$STORE", "--", "true"}},
		"is a whole home folder":   {w.Path("gates"), []string{"--upload", "$STORE", "--", "true"}},
		`no program "no-such"`:     {w.Path("work"), []string{"--", "no-such"}},
		`there is no user "nemo"`:  {w.Path("work"), []string{"--user", "nemo", "--", "true"}},
		"then --, then the":        {w.Path("work"), []string{"true"}},
		"a job saves in one way":   {w.Path("work"), []string{"--freeze", "--watch", "done", "--", "true"}},
		"every: ":                  {w.Path("work"), []string{"--every", "often", "--", "true"}},
		"path holds this store":    {w.Dir, []string{"--upload", "$STORE", "--", "true"}},
		"--signal needs --watch, ": {w.Path("work"), []string{"--signal", "USR1", "--", "true"}},
	} {
		v := w.newVM()
		p := harness.Start(t, v.typed(c.dir, []string{"HOME=" + w.Path("gates")}, c.args...))
		want(t, "the status", p.Wait(), 2)
		harness.WantText(t, p.Stderr.String(), text)
		want(t, "the job's config", v.Read("conf.d/sim.yaml"), "")
	}
}

func TestTheSameLineInAStartupScriptCarriesTheJobOn(t *testing.T) {
	const secret = "hunter2-of-the-shell"
	w := newWorld(t, "")
	line := func() []string {
		return []string{"--upload", "$STORE", "--signal", "USR1", "--watch", "save-*.json", "--", "sh", "-c", `echo "model $MODEL"; exec ` + python + " saver.py $GATES"}
	}
	first := w.newVM()
	for step := range 2 {
		first.keeper = harness.Start(t, first.typed(w.Path("work"), []string{"VIRTUAL_ENV=" + w.Path("venv"), "MODEL=small", "API_TOKEN=" + secret, "DB=pg://u:" + secret + "@h"}, line()...))
		first.awaitStarts(1)
		w.workTo(step + 1)
		want(t, "the status", first.keeper.Stop(syscall.SIGTERM), keeper.ExitStopped)
	}
	other := harness.Start(t, first.typed(w.Path("gates"), nil, line()...))
	want(t, "the status in another folder", other.Wait(), 2)
	harness.WantText(t, other.Stderr.String(), "job sim works in "+w.Path("work"))
	for _, top := range []string{w.Path("store"), w.Path("work"), first.StateDir} {
		harness.Must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			text, _ := os.ReadFile(path)
			if info, _ := entry.Info(); strings.Contains(string(text), secret) && (top != first.StateDir || info.Mode()&0o077 != 0) {
				return fmt.Errorf("%s has the secret", path)
			}
			return err
		}))
	}

	w.loseDisk()
	second := w.newVM()
	early := harness.Start(t, second.typed("/", nil, line()...))
	want(t, "the status with no virtualenv", early.Wait(), 1)
	harness.WantText(t, early.Stderr.String(), w.Path("venv")+", which this VM lacks")
	w.Write("venv/pyvenv.cfg", "")
	second.keeper = harness.Start(t, second.typed("/", nil, line()...))
	second.finish()
	harness.WantText(t, second.keeper.Stdout.String(), "runs in "+w.Path("work"), "API_TOKEN DB", "model small\nstart 2 after 2\n")
	want(t, "the result", w.fetch("out.txt"), everyStepOnce)

	harness.WantText(t, second.Run(0, "job", "remove", "sim").Stdout.String(), "is removed")
	want(t, "the list", second.Run(0, "job", "list").Stdout.String(), "")
	want(t, "the folder", w.Read("work/out.txt"), everyStepOnce)
}

func TestAVariableThatMayBeASecretIsNeitherUploadedNorLostUnasked(t *testing.T) {
	const secret, unused = "hunter2", "sesame"
	w := newWorld(t, "")
	line := func(flags ...string) []string {
		return append(flags, "--upload", "$STORE", "--signal", "USR1", "--watch", "save-*.json", "--", "sh", "-c", `echo "$FLAVOUR ${#DB}$DB" | cut -c 1-6; : "$HF_TOKEN"; exec `+python+" saver.py $GATES")
	}
	shell, flags := []string{"FLAVOUR=mild", "DB=" + secret, "HF_TOKEN=" + secret, "DOOR=" + unused}, []string{"--upload-env", "FLAVOUR", "--secret-env", "DB"}
	w.Write("work/.env", "")
	first := w.newVM()
	unasked := harness.Start(t, first.typed(w.Path("work"), shell, line()...))
	want(t, "the status with no flags", unasked.Wait(), 2)
	harness.WantText(t, unasked.Stderr.String(), "the job uses DB, FLAVOUR, and")
	first.keeper = harness.Start(t, first.typed(w.Path("work"), shell, line(flags...)...))
	first.awaitStarts(1)
	w.workTo(1)
	want(t, "the status", first.keeper.Stop(syscall.SIGTERM), keeper.ExitStopped)
	harness.WantText(t, first.keeper.Stdout.String(), "FLAVOUR", "export them there: DB HF_TOKEN.", "does not seem to use them", "DOOR", "with .env")
	if origin := w.fetch(".spot-job/sim/origin.json"); !strings.Contains(origin, "mild") || strings.Contains(origin, secret) || strings.Contains(origin, unused) {
		t.Errorf("the store has %s", origin)
	}

	w.loseDisk()
	second := w.newVM()
	for text, flags := range map[string][]string{
		"not set here: DB HF_TOKEN.":         flags,
		"not set here: DB FLAVOUR HF_TOKEN.": {"--secret-env", "FLAVOUR"},
		"cannot go with --freeze":            {"--secret-env", "PATH", "--freeze"},
	} {
		refused := harness.Start(t, second.typed("/", nil, line(flags...)...))
		want(t, "the status", refused.Wait(), 2)
		harness.WantText(t, refused.Stderr.String(), text)
	}
	second.keeper = harness.Start(t, second.typed("/", []string{"DB=" + secret, "HF_TOKEN="}, line(flags...)...))
	second.finish()
	harness.WantText(t, second.keeper.Stdout.String(), "mild 7\n")
	want(t, "the result", w.fetch("out.txt"), everyStepOnce)
}

func TestAVariableThatNoSearchWouldAskAboutIsNotLost(t *testing.T) {
	const secret = "hunter2"
	w := newWorld(t, "")
	line := func(flags ...string) []string {
		return append(flags, "--upload", "$STORE", "--signal", "USR1", "--watch", "save-*.json", "--", "sh", "-c", `echo "with $BROWSER"; exec `+python+" saver.py $GATES")
	}
	secrets := []string{"DB=" + secret, "JAVA_OPTS=-Dapi.auth=" + secret}
	shell := append([]string{"BROWSER=firefox"}, secrets...)
	first := w.newVM()
	unasked := harness.Start(t, first.typed(w.Path("work"), shell, line("--secret-env", "DB")...))
	want(t, "the status with no word on the options", unasked.Wait(), 2)
	harness.WantText(t, unasked.Stderr.String(), "the job uses JAVA_OPTS, and")
	first.keeper = harness.Start(t, first.typed(w.Path("work"), shell, line("--secret-env", "DB", "--secret-env", "JAVA_OPTS")...))
	first.awaitStarts(1)
	w.workTo(1)
	want(t, "the status", first.keeper.Stop(syscall.SIGTERM), keeper.ExitStopped)

	w.loseDisk()
	second := w.newVM()
	refused := harness.Start(t, second.typed("/", nil, line()...))
	want(t, "the status with no secrets", refused.Wait(), 2)
	harness.WantText(t, refused.Stderr.String(), "not set here: DB JAVA_OPTS.")
	second.keeper = harness.Start(t, second.typed("/", secrets, line()...))
	second.finish()
	harness.WantText(t, second.keeper.Stdout.String(), "with firefox\n")
}

func TestJobRunOfAJobThatHasFailedFails(t *testing.T) {
	w := newWorld(t, "")
	v := w.newVM()
	for _, status := range []int{3, 1} {
		want(t, "the status", harness.Start(t, v.typed(w.Path("work"), nil, "--", "sh", "-c", "exit 3")).Wait(), status)
	}
}

func TestAJobThatWritesOutsideItsFolderIsNotOK(t *testing.T) {
	w := newWorld(t, "path: $WORK-mistyped, run: 'echo 1 >step; exec sleep 1000'"+uploaded)
	harness.Must(t, os.MkdirAll(w.Path("work-mistyped/lost+found"), 0o700))
	v := w.newVM()
	v.exec()
	w.workTo(1)
	harness.WantText(t, v.preempt(event.Unconfirmed).Error, "has written nothing in", "work-mistyped")
}

func TestANoticeDuringTheFirstUploadDoesNotMakeAnEmptyFolderOK(t *testing.T) {
	w := newWorld(t, "path: $WORK-mistyped, run: 'exec sleep 1000', upload: gs://"+gcstest.Bucket+"/sim")
	server := gcstest.Start(t, gcstest.Options{})
	var isStalled atomic.Bool
	server.SetHook(func(r gcstest.Request) gcstest.Fault {
		if r.Op == gcstest.Insert && strings.Contains(r.Object, format.PackFolder) && !isStalled.Swap(true) {
			return gcstest.Stall
		}
		return nil
	})
	v := w.newVM()
	v.Env = append(v.Env, gcs.EmulatorEnv+"="+server.Host)
	v.keeper = v.Start("job", "exec", "sim")
	harness.Eventually(t, "the first upload", isStalled.Load)
	harness.WantText(t, v.preempt(event.Unconfirmed).Error, "has written nothing in")
}

func TestOnExitWaitsForAResultThatLiesOutsideTheFolder(t *testing.T) {
	t.Parallel()
	for script, ranOnExit := range map[string]string{"echo 42 >result": "", "echo 42 >$WORK/out/result; echo done >log": "0", "true": "0"} {
		t.Run(script, func(t *testing.T) {
			w := newWorld(t, "path: $WORK/out, run: '"+script+"', upload: $STORE, on_exit: 'echo $SPOT_JOB_STATUS >$GATES/exits'")
			programs, _ := filepath.Glob(w.Path("work/*"))
			for _, program := range programs {
				harness.Must(t, os.RemoveAll(program))
			}
			v := w.newVM()
			v.Run(0, "job", "exec", "sim")
			if want(t, "on_exit", w.Read("gates/exits"), ranOnExit); ranOnExit == "" {
				harness.WantText(t, v.status().Detail, "work/result is not uploaded, so `on_exit` is not run")
			}
		})
	}
}

func TestJobRunNeitherMakesAMistypedPathNorIgnoresANewOne(t *testing.T) {
	w := newWorld(t, "")
	v := w.newVM()
	run := func(status int, flags ...string) string {
		t.Helper()
		p := harness.Start(t, v.typed(w.Path("work"), nil, append(flags, "--upload", "$STORE", "--", "sh", "-c", "mkdir -p out; echo 1 >out/result")...))
		want(t, fmt.Sprint("the status with ", flags), p.Wait(), status)
		return p.Stderr.String()
	}
	harness.WantText(t, run(2, "--path", "otu"), "otu does not exist")
	harness.Must(t, os.Mkdir(w.Path("work/out"), 0o755))
	run(0, "--path", "out")
	harness.WantText(t, run(2), "has this job with --path "+w.Path("work/out"), "--again")
	harness.WantText(t, run(2, "--path", "out", "--user", "nobody"), "has this job with --user ")
	run(0, "--path", w.Path("work/out"), "--every", "1h")
	run(0, "--again")
	want(t, "the result", w.fetch("out/result"), "1")
}
