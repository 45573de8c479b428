//go:build !race

package alive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The test's own binary plays these parts, each named by its first argument.
const jobRole, saverRole, askRole = "model-job", "model-saver", "model-ask"

// setup is what a job is started with.
type setup struct {
	habits
	Places places
	Ask    askKind
	// VM counts the boots from 1.
	VM int
}

// job is the model of a workload. The test sends it incidents on its standard input.
type job struct {
	setup
	journal journalWriter
	work    *work

	// next is the save to come, with its fault if one is due.
	next save
	// saving is nil unless a save is under way. It gives the status that the job is to exit with.
	saving chan int
	isDeaf bool
	// isAsked says that a save is owed. waiting are the requests that it answers, and answering those of the one under way.
	isAsked            bool
	waiting, answering []chan struct{}
	isAnswering        bool
	isFinishing        bool
	due                time.Time
}

func runJob(argument string) int {
	j := &job{}
	check(json.Unmarshal([]byte(argument), &j.setup))
	j.journal = openJournal(j.Places)
	check(os.MkdirAll(j.Places.Data, 0o755))
	check(os.Chdir(j.Places.Data))
	j.next = save{setup: j.setup, ID: j.VM*1000 + 1, Number: j.resume() + 1}
	j.work = openWork(j.setup)

	signals, requests, incidents := make(chan os.Signal, 1), make(chan chan struct{}), make(chan incident)
	signal.Notify(signals, syscall.SIGUSR1)
	go j.serve(must(net.Listen("unix", j.Places.socket())), requests)
	go j.watchForDisturbance()
	go func() {
		for input := json.NewDecoder(os.Stdin); ; {
			var i incident
			if input.Decode(&i) != nil {
				os.Exit(0) // the test has gone
			}
			incidents <- i
		}
	}()
	check(os.WriteFile(j.Places.pidFile(), fmt.Appendln(nil, os.Getpid()), 0o644))
	j.journal.note(entry{What: jobIsReady})

	j.due = time.Now().Add(j.Schedule / 2)
	for ticks := time.Tick(j.Tick); ; {
		select {
		case i := <-incidents:
			j.suffer(i)
		case <-signals:
			j.hear(nil)
		case reply := <-requests:
			j.hear(reply)
		case status := <-j.saving:
			j.endSave(status)
		case <-ticks:
			j.work.step(j.journal)
			if j.Ask == byStopFile && !j.isAsked && !j.isAnswering && !j.isDeaf && unix.Access(stopFile, unix.F_OK) == nil {
				j.hear(nil)
			}
		}
		if j.saving == nil && j.Style != "" && (j.isAsked || j.isFinishing || j.Schedule > 0 && time.Now().After(j.due)) {
			j.beginSave()
		} else if j.Style == "" && j.isFinishing {
			return 0
		}
	}
}

func (j *job) suffer(i incident) {
	switch i.Kind {
	case jobGoesDeaf:
		j.isDeaf = true
	case jobFinishes:
		j.isFinishing = true
	default:
		j.next.Fault = i
	}
}

func (j *job) hear(reply chan struct{}) {
	if !j.isDeaf {
		j.journal.note(entry{What: jobIsAsked})
		if j.isAsked = true; reply != nil {
			j.waiting = append(j.waiting, reply)
		}
	}
}

func (j *job) beginSave() {
	s, ended := j.next, make(chan int, 1)
	s.IsAnswer, s.isLast = j.isAsked, j.isFinishing || j.isAsked && j.ExitsWhenAsked
	j.next = save{setup: j.setup, ID: s.ID + 1, Number: s.Number + 1}
	j.saving, j.isAnswering, j.answering, j.isAsked, j.waiting = ended, j.isAsked, j.waiting, false, nil
	if j.Runner == inMainThread {
		j.endSave(s.run())
	} else {
		go func() { ended <- s.run() }()
	}
}

func (j *job) endSave(status int) {
	if status != carryOn {
		os.Exit(status) // with no answer to a request
	}
	for _, reply := range j.answering {
		close(reply)
	}
	j.saving, j.isAnswering, j.due = nil, false, time.Now().Add(j.Schedule)
}

// serve answers each request once a save that began after it has ended.
func (j *job) serve(listener net.Listener, requests chan<- chan struct{}) {
	check(http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		reply := make(chan struct{})
		requests <- reply
		<-reply
	})))
}

// runAsk is the command that has the job save.
func runAsk(socket string) int {
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	reply, err := (&http.Client{Transport: &http.Transport{DialContext: dial}}).Post("http://localhost/save", "", nil)
	if err != nil {
		return 1
	}
	check(reply.Body.Close())
	return 0
}

// watchForDisturbance sleeps in a call that a stop would interrupt. No signal can, since its thread blocks them all.
func (j *job) watchForDisturbance() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	runtime.LockOSThread()
	var all unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	check(unix.PthreadSigmask(unix.SIG_BLOCK, &all, nil))
	for poll := must(unix.EpollCreate1(unix.EPOLL_CLOEXEC)); ; j.journal.note(entry{What: jobLives}) {
		if _, err := unix.EpollWait(poll, make([]unix.EpollEvent, 1), 200); errors.Is(err, unix.EINTR) {
			j.journal.note(entry{What: jobIsUpset, Text: "EINTR"})
		} else if len(continued) > 0 {
			j.journal.note(entry{What: jobIsUpset, Text: (<-continued).String()})
		}
	}
}

// resume returns the number of the save to go on from. It deletes a broken one, and a STOP file, where a
// real job would be stuck: the oracle has allowed them by now.
func (j *job) resume() int {
	check(os.RemoveAll(stopFile))
	for {
		s := j.newestSave(readFolder("."))
		if !s.isBroken() {
			return s.Number
		}
		for name := range s.Files {
			check(os.Remove(name))
		}
		if j.Style.hasFolders() {
			check(os.RemoveAll(j.saveName(s.Number)))
		}
	}
}
