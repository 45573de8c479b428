package action_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"spot-agent/event"
	"spot-agent/internal/fsutil/confine"
)

func TestACommandGetsItsVariablesAndItsArgumentsStayText(t *testing.T) {
	r := newTrial(t)
	r.turn.Summary, r.instance.Name = "a=ok", "$(touch hacked)"
	r.start(`dir: ., env: {OWN: 7}, command: [sh, -c, 'env >env; printf %s "$1" >arg', sh, '$HOME; ` + "`id`" + ` *']`)
	r.ends(event.OK, "")
	r.want("argument", r.read("arg"), "$HOME; `id` *")
	env := "\n" + r.read("env") + "\n"
	for _, line := range []string{
		"OWN=7", "SPOT_REASON=preemption", "SPOT_HANDLER=h", "SPOT_EVENT_ID=" + r.turn.EventID, "SPOT_INSTANCE=$(touch hacked)",
		"SPOT_ZONE=zone-a", "SPOT_SUMMARY=a=ok", "SPOT_DEADLINE=" + r.turn.Deadline().UTC().Format("2006-01-02T15:04:05.000Z"),
	} {
		if !strings.Contains(env, "\n"+line+"\n") {
			t.Errorf("the environment lacks %s", line)
		}
	}
	if !strings.Contains(env, "\nSPOT_SECONDS_LEFT=35") || strings.Contains(env, "SPOT_REHEARSAL") {
		t.Errorf("environment: %s", env)
	}
}

func TestACommandRunsAsItsUser(t *testing.T) {
	r := newTrial(t)
	r.needsRoot()
	r.start(`user: nobody, command: 'echo $USER $(id -u) $(id -G); exit 1'`)
	r.want("identity", r.ends(event.Failed, "").Output, "nobody 65534 65534")
}

func TestAFailureIsExplained(t *testing.T) {
	for keys, want := range map[string]string{
		`command: 'echo one; echo disk full >&2; exit 3'`: "exit status 3: disk full",
		`command: [no-such-program]`:                      `no program "no-such-program" in PATH`,
		`command: 'true', dir: absent`:                    "absent: no such file or directory",
		`command: 'true', user: no-such-user`:             `no user "no-such-user"`,
		`command: 'kill -SEGV $$'`:                        "segmentation fault",
		`type: checkpoint, command: 'true', path: absent`: "absent: no such file or directory",
		`type: flush, paths: absent`:                      "absent: no such file or directory",
	} {
		t.Run(want, func(t *testing.T) {
			r := newTrial(t)
			r.start(keys)
			r.ends(event.Failed, want)
		})
	}
}

func TestAGigabyteOfOutputIsBounded(t *testing.T) {
	r := newTrial(t)
	r.start(`command: 'printf "\033[2Jfirst\n"; yes | head -n 1000; head -c 1073741824 /dev/zero; printf "\nlast words"; exit 1'`)
	outcome := r.ends(event.Failed, "last words")
	lines := r.log.AllEntries()
	if len(outcome.Output) > 2<<10 || len(lines) != 201 {
		t.Errorf("kept %d bytes and logged %d lines", len(outcome.Output), len(lines))
	}
	r.want("first line", fmt.Sprint(lines[0].Data["handler"], " ", lines[0].Data["line"]), `h \x1b[2Jfirst`)
}

func TestACutEndsTheWholeGroupEvenIfItIgnoresSIGTERM(t *testing.T) {
	r := newTrial(t)
	r.start(`dir: ., command: 'trap "" TERM; echo halfway; sleep 1000 & echo $! >child; echo $$ >leader; wait'`)
	child, leader := r.awaitPID("child"), r.awaitPID("leader")
	r.eventually("the output", func() bool { return len(r.log.AllEntries()) > 0 })
	r.want("output", r.cut().Output, "halfway")
	r.eventually("both to die", func() bool { return child.Exited() && leader.Exited() })
}

func TestAServiceThatIsLeftBehindNeitherHoldsTheCommandNorDies(t *testing.T) {
	r := newTrial(t)
	r.start(`dir: ., command: '(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch printed; sleep 1000) & echo $! >service'`)
	service := r.awaitPID("service")
	r.ends(event.OK, "")
	r.cut()
	r.write("go", "")
	r.eventually("the service to print", func() bool { return !confine.IsAbsent(confine.LookUp(r.path("printed"))) })
	if group, err := syscall.Getpgid(service.PID); err != nil {
		t.Error("the service died")
	} else {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
}

func TestAfterARestartTheOldCopyIsGoneBeforeTheNewOneStarts(t *testing.T) {
	r := newTrial(t)
	const keys = `dir: ., command: 'if [ -s first ]; then cut -d" " -f3 /proc/$(cat first)/stat >state; exit 0; fi; echo $$ >first; sleep 1000'`
	r.start(keys)
	r.awaitPID("first")
	r.newTurn(&notebook{}) // the agent died before it could note the PID
	r.turn.Restarted = true
	r.start(keys)
	r.ends(event.OK, "")
	if state := r.read("state"); state != "" && state != "Z" && state != "X" {
		t.Errorf("the first copy was still in state %s", state)
	}
}

func TestADrainWaitsOnlyForWhatIsLeftOfItsDelay(t *testing.T) {
	r := newTrial(t)
	const keys = `type: drain, delay: 30m, command: 'touch $DIR/asked'`
	r.start(keys)
	r.stillWaits("still in its delay")
	r.cut()
	if !isGone(r.path("asked")) {
		t.Error("it asked during its delay")
	}
	r.newTurn(nil)
	r.turn.Started = time.Now().Add(-30 * time.Minute)
	r.start(keys)
	r.ends(event.OK, "")
}

func TestAFlushSyncsEvenIfItsAskFailed(t *testing.T) {
	r := newTrial(t)
	r.start(`type: flush, paths: ., command: 'exit 4'`)
	r.ends(event.Failed, "exit status 4")
	r.want("note", r.turn.LastProgress(), "synced 1 filesystem")
}
