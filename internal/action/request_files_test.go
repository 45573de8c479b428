package action

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/proc/witness"
	"spot-agent/internal/testutil/mountns"
	"spot-agent/internal/turns"
)

// In a script, `job CODE` has a process that is not the command's run the code, and waits for it.
const jobFunction = "\njob() { echo \"$1\" >&3; read _ <&4; }\n"

type requestCase struct {
	// before makes the old files. until is `until.file`, or "exit".
	before, script, until string
	// want are the requests. unwitnessed differs from that for an agent that is not root: "-" is none.
	want, unwitnessed string
	// outlasts says that the command takes longer than the witness watches.
	outlasts bool
}

var requestCases = []requestCase{
	{script: "touch STOP", want: "STOP"},
	{script: "touch STOP", until: "*", want: "STOP"},
	{script: "touch STOP", until: ".", want: "STOP"},
	{before: "touch -d yesterday STOP", script: "touch STOP", until: "exit", want: "STOP"},
	{before: "mkdir run", script: "echo 'LSTOP = .TRUE.' > run/STOPCAR", until: "exit", want: "run/STOPCAR"},
	{before: `mkdir -p a/b; echo 'touch a/b/pw.EXIT; :' >../stop.sh`, script: "sh ../stop.sh", until: "*", want: "a/b/pw.EXIT"},
	{script: "mkdir new; date > new/stop", until: "exit", want: "new/stop"},
	{script: "echo stop >.draft; mv .draft STOP; job 'echo 7 >state'", until: "*", want: "STOP"},
	{script: "job 'echo 7 >output'; touch save_now", until: "*", want: "save_now"},
	{script: "job 'touch STOP'", until: "exit", want: "STOP"},
	{script: "touch ckpt_request", until: "ckpt*", want: "ckpt_request"},
	{script: "touch poke", until: "*", want: "poke"},
	{script: "touch poke", want: "poke"},
	{script: "echo 1 > flag", until: "exit", want: "flag"},
	{script: `echo '{"action": "save"}' > inbox.json`, until: "*", want: "inbox.json"},
	{before: "touch log", script: "job 'echo line >>log'; touch poke", until: "exit", want: "poke", unwitnessed: "-"},
	{script: "cd .; touch poke; job 'echo 7 >state'", want: "poke", unwitnessed: "-"},
	{script: "touch STOP; job 'echo 7 >state'; touch DONE", want: "STOP"},
	{before: `mkdir run; echo 'sleep 0.05; touch run/STOP' >../stop.sh`, script: "sh ../stop.sh", outlasts: true, want: "run/STOP"},

	// The command saves.
	{script: "head -c 5000 /dev/zero > dump.sql", until: "exit"},
	{script: "head -c 5000 /dev/zero > STOP", until: "exit"},
	{script: "echo 42 > step", until: "*"},
	{script: "echo 1 > step", until: "exit"},
	{script: "echo 42 > preempt.ckpt", until: "exit"},
	{script: "echo 0 > exit_code"},
	{script: "echo '[]' > queue.json", until: "exit"},
	{script: "cat /dev/null > pending"},
	{script: "echo 42 > step && touch seal", until: "exit"},
	{script: "job 'echo 7 >dump.rdb' && touch seal", until: "exit"},
	{before: "touch db", script: "job 'echo 7 >>db' && touch seal"},
	{script: "touch DONE", until: "*"},
	{script: "touch 7.seal", until: "*.seal"},
	{script: "touch STOP", until: "STOP"},

	// The job saves.
	{script: "job 'echo 7 >state.json'; test -e state.json", until: "*"},
	{script: "job 'cp /dev/null seal'", until: "*"},
	{script: "job 'echo 7 >state.exit'; test -e state.exit", until: "*"},
	{script: "job 'touch run.exit'", until: "*.exit"},
	{script: "touch state; job 'echo 7 >state'", until: "*"},
	{before: "echo 'lr: 3' >config", script: "touch config", until: "exit"},
	{before: "touch STOP; sleep 0.02", script: "test -e STOP", until: "exit"},
}

// run runs the command beside a job, in a new folder.
func (c requestCase) run(t *testing.T, witnessed bool) (r *requestWatch, folder string) {
	folder = filepath.Join(t.TempDir(), "data")
	mountns.Shell(t, filepath.Dir(folder), "mkdir data; cd data; "+c.before)
	orders, toJob, _ := os.Pipe()
	fromJob, answers, _ := os.Pipe()
	job := exec.Command("/bin/sh", "-c", `echo; while read -r code; do eval "$code"; echo; done`)
	job.Dir, job.Stdin, job.Stdout = folder, orders, answers
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _, _, _, _ = toJob.Close(), job.Wait(), orders.Close(), fromJob.Close(), answers.Close() }()
	_, _ = bufio.NewReader(fromJob).ReadString('\n')

	var u *until
	if c.until == "exit" {
		u = &until{Exit: true}
	} else if c.until != "" {
		u = &until{File: strictyaml.Path(filepath.Join(folder, c.until))}
	}
	r = watchRequests(&Command{args: []string{"/bin/sh", "-c", c.script}, shell: &Shell{Dir: strictyaml.Path(folder)}}, u, folder)
	for witnessed && r.seen == nil { // on a loaded machine, begin may give up
		r.begin(t.Context())
	}
	if witnessed && c.outlasts {
		r.expiry.Reset(0)
	} else if witnessed {
		_, r.expiry = r.expiry.Stop(), nil
	}
	command := exec.Command("/bin/sh", "-ec", jobFunction+c.script)
	command.Dir, command.ExtraFiles = folder, []*os.File{toJob, fromJob}
	if err := command.Run(); err != nil {
		t.Fatal(err)
	}
	turn := new(turns.Turn)
	turn.Command(func(c *turns.CommandTimes) { c.Process.PID = command.Process.Pid })
	r.end(turn)
	return r, folder
}

func TestRequestsAreToldFromSaves(t *testing.T) {
	t.Parallel()
	probe, err := witness.WatchTrees([]string{t.TempDir()})
	if err == nil {
		probe.Close()
	} else if os.Getenv("CI") != "" {
		t.Fatal(err)
	}
	for _, c := range requestCases {
		for _, witnessed := range slices.Compact([]bool{false, err == nil}) {
			want := c.want
			if !witnessed && c.unwitnessed != "" {
				want = strings.Trim(c.unwitnessed, "-")
			}
			r, folder := c.run(t, witnessed)
			if got := strings.ReplaceAll(strings.Join(r.files(), " "), folder+"/", ""); got != want || r.isRequest(filepath.Join(folder, want)) != (want != "") {
				t.Errorf("%+v, witnessed %v: the requests are %q", c, witnessed, got)
			}
		}
	}
}

func TestARequestThatTheJobSavesIntoIsNoneAnyMore(t *testing.T) {
	t.Parallel()
	r, folder := requestCase{script: "touch slot", until: "*"}.run(t, false)
	mountns.Shell(t, folder, "ln -s data ../link")
	if slot := filepath.Join(folder, "../link/slot"); !r.isRequest(slot) {
		t.Fatal("it is no request, by way of a link")
	}
	mountns.Shell(t, folder, "echo 7 >slot")
	if r.isRequest(filepath.Join(folder, "slot")) || len(r.files()) > 0 {
		t.Errorf("the job's save is taken for a request: %v", r.files())
	}
}
