//go:build vm

package vm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"spot-agent/event"
	"spot-agent/test/vm/cuts/work"
)

// promise is what the agent has said is safe of a workload, in one place.
type promise struct {
	step int
	// isResult says that the job has finished at that step.
	isResult bool
}

func (p promise) with(other promise) promise {
	if other.isResult || !p.isResult && other.step > p.step {
		return other
	}
	return p
}

// oracle holds the agent to its word over the lives of one seed.
type oracle struct {
	plan  seedPlan
	agent string
	tally *tally
	// onDisk is forgotten with the boot disk, and so are events and receipts.
	onDisk, inStore map[kind]promise
	events          map[string]bool
	receipts        []string
	// finishedAt is the step at which a job last said that it had finished.
	finishedAt map[kind]int
	onExits    map[kind]int
	faults     []error
}

func newOracle(plan seedPlan, agent string, tally *tally) *oracle {
	return &oracle{plan: plan, agent: agent, tally: tally, inStore: map[kind]promise{}, finishedAt: map[kind]int{}, onExits: map[kind]int{}}
}

func (o *oracle) loseDisk() {
	o.onDisk, o.events, o.receipts = map[kind]promise{}, map[string]bool{}, nil
	for _, w := range o.plan.workloads {
		if !w.uploads { // it is another job now
			delete(o.onExits, w.kind)
		}
	}
}

func (o *oracle) fault(format string, args ...any) {
	o.faults = append(o.faults, fmt.Errorf(format, args...))
}

// judge checks a life that has been cut, and the disks that it has left in dir.
func (o *oracle) judge(s *story, dir string) error {
	for _, w := range o.plan.workloads {
		o.checkCarriedOn(s, w)
	}
	seen := filepath.Join(dir, "seen")
	if err := errors.Join(os.RemoveAll(seen), o.openDisks(s, dir, seen)); err != nil {
		return errors.Join(append(o.faults, err)...)
	}
	records := o.readRecord(s, seen)
	if s.eventID == "" && len(records) > 0 {
		s.eventID = records[0].ID
	}
	claims := s.claims(records)
	for _, w := range o.plan.workloads {
		kept, err := readStore(os.DirFS(filepath.Join(seen, "store", w.name())))
		if err != nil {
			o.fault("the store of %s: %v", w.name(), err)
		}
		o.takePromises(s, w, claims, kept)
		// One that rotates may itself have deleted the save that was ok.
		if promised := o.onDisk[w.kind]; w.layout != work.Rotated || promised.isResult {
			o.checkHolds(w, "the disk", os.DirFS(filepath.Join(seen, w.folder())), promised)
		}
		o.checkHolds(w, "the store", kept.latest, o.inStore[w.kind])
	}
	if slices.ContainsFunc(claims, func(c claim) bool { return c.handler == hookName }) {
		o.receipts = append(o.receipts, s.eventID)
		o.tally.count("oks", hookName)
	}
	for _, id := range o.receipts {
		if receipt, _ := os.ReadFile(filepath.Join(seen, work.ReceiptFolder, id)); string(receipt) != id {
			o.fault("the hook was ok in %s, and its command had not done its work", id)
		}
	}
	return errors.Join(o.faults...)
}

// checkCarriedOn holds what a workload did in this life against the promises of those before.
func (o *oracle) checkCarriedOn(s *story, w workload) {
	promised := o.onDisk[w.kind].with(o.inStore[w.kind])
	if first := s.deeds(w.name(), work.Started, work.Stepped); len(first) > 0 {
		if promised.isResult {
			o.fault("%s had finished, and was run again", w.name())
		} else if first[0].Step < promised.step {
			o.fault("%s carried on from step %d, and step %d was ok", w.name(), first[0].Step, promised.step)
		} else if promised.step > 0 {
			o.tally.count("carried on from an ok", w.name())
		}
	} else if s.wasFinishedBefore(w.name()) {
		if o.finishedAt[w.kind] == 0 {
			o.fault("%s is taken for finished, and never was", w.name())
		}
		o.onDisk[w.kind] = promise{o.finishedAt[w.kind], true}
		o.tally.count("finished, and not run again", w.name())
	}
	if len(s.deeds(w.name(), work.FoundWrongLog)) > 0 {
		o.fault("%s was thawed beside files of another time", w.name())
	}
	if len(s.deeds(w.name(), work.FoundTorn)) > 0 {
		o.tally.count("started beside a torn save", w.name())
	}
	if o.onExits[w.kind] += len(s.deeds(w.name(), work.RanOnExit)); o.onExits[w.kind] > 1 {
		o.fault("the on_exit of %s has run twice", w.name())
	}
}

// openDisks checks both filesystems, and copies what matters of them to seen.
func (o *oracle) openDisks(s *story, dir, seen string) error {
	for _, disk := range []string{o.plan.cutDisk(), storeFile} {
		if wasClean, err := checkFilesystem(filepath.Join(dir, disk)); err != nil {
			return fmt.Errorf("%s is not sound: %w", disk, err)
		} else if s.isOff && !wasClean {
			o.fault("the guest powered off with %s still mounted", disk)
		}
	}
	return errors.Join(copyOut(filepath.Join(dir, o.plan.cutDisk()), seen, "/data", "/var/lib/spot-agent"), copyOut(filepath.Join(dir, storeFile), filepath.Join(seen, "store"), "/"))
}

// readRecord opens it as a person would, and returns the events that are new.
func (o *oracle) readRecord(s *story, seen string) (added []event.Report) {
	var complaints strings.Builder
	report := exec.Command(o.agent, "report", "--all", "--any-vm", "--json", "--config", "/dev/stdin")
	report.Stdin = strings.NewReader(fmt.Sprintf("state_dir: %s/spot-agent\nruntime_dir: %[1]s/run\n", seen))
	report.Env, report.Stderr = []string{"GCE_METADATA_HOST=127.0.0.1:1"}, &complaints
	text, err := report.Output()
	if complaint := complaints.String(); complaint != "" && !strings.HasPrefix(complaint, "No event is recorded") || err != nil && len(text) == 0 {
		o.fault("the record does not open: %v: %s", err, complaint)
	}
	events := map[string]bool{}
	for line := range bytes.Lines(text) {
		var record event.Report
		if err := json.Unmarshal(line, &record); err != nil {
			o.fault("the report does not parse: %v", err)
		} else if events[record.ID] = true; !o.events[record.ID] {
			added = append(added, record)
		}
	}
	for id := range o.events {
		if !events[id] {
			o.fault("the record has lost event %s", id)
		}
	}
	// A cut can come between the console and the disk. A shutdown must not.
	if o.events = events; s.isOff {
		for name, result := range s.consoleResults() {
			if !slices.ContainsFunc(added, func(r event.Report) bool { return r.ID == s.eventID && r.Handler(name).Result == result }) {
				o.fault("the console has %s=%s, and the record of a guest that powered off does not", name, result)
			}
		}
	}
	return added
}

func (o *oracle) takePromises(s *story, w workload, claims []claim, kept keptCheckpoints) {
	var promised promise
	uploaded := o.inStore[w.kind]
	for _, c := range claims {
		if c.handler != w.name() {
			continue
		}
		step, stored := s.promisedStep(w, c), o.stepInNamedCheckpoint(w, c, kept)
		promised, uploaded = promised.with(promise{step: step}), uploaded.with(promise{step: stored})
		if max(step, stored) > 0 {
			o.tally.count("oks by source", c.source)
			o.tally.count("oks", w.name()+map[bool]string{true: " with upload"}[w.uploads])
		}
	}
	for _, note := range s.deeds(w.name(), work.Finished) {
		o.finishedAt[w.kind] = note.Step
	}
	if s.hasSavedResult(w.name()) {
		promised = promise{o.finishedAt[w.kind], true}
		o.tally.count("oks by source", "result")
	}
	if o.onDisk[w.kind] = o.onDisk[w.kind].with(promised); w.uploads {
		o.inStore[w.kind] = uploaded.with(promised)
	}
}

// stepInNamedCheckpoint checks that the store has the checkpoint which a claim names. The workload must carry on from all that it holds.
func (o *oracle) stepInNamedCheckpoint(w workload, c claim, kept keptCheckpoints) (step int) {
	if match := namedUpload.FindStringSubmatch(c.detail); match != nil {
		files, isKept := kept.byID[match[1]]
		if !isKept && !kept.hasPushedOut(match[1]) {
			o.fault("%s was ok with checkpoint %s, which the store lacks", w.name(), match[1])
		}
		step, _ = work.Newest(files, w.name(), w.layout)
	}
	return step
}

func (o *oracle) checkHolds(w workload, place string, folder fs.FS, promised promise) {
	result := work.Result(folder, w.name(), w.layout)
	step, _ := work.Newest(folder, w.name(), w.layout)
	if w.layout == work.Memory {
		step = max(result, stepInImage(folder, w.name()))
	}
	if promised.isResult && result != promised.step {
		o.fault("%s finished at step %d, and %s lacks that result", w.name(), promised.step, place)
	} else if step < promised.step {
		o.fault("%s was ok at step %d, and %s has only step %d", w.name(), promised.step, place, step)
	}
}

var markerInMemory = regexp.MustCompile(fmt.Sprintf(`%s(\d{%d})`, work.Marker, work.StepDigits))

// stepInImage finds the latest step in a frozen job's pages. Only the next thaw shows that they make an image.
func stepInImage(folder fs.FS, job string) (step int) {
	packs, _ := fs.Glob(folder, ".spot-job/"+job+"/frozen/packs/*")
	for _, pack := range packs {
		pages, _ := fs.ReadFile(folder, pack)
		for _, match := range markerInMemory.FindAllSubmatch(pages, -1) {
			found, _ := strconv.Atoi(string(match[1]))
			step = max(step, found)
		}
	}
	return step
}
