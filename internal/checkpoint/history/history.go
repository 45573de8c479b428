// Package history remembers how a checkpoint handler has fared between events:
// when it last saved, and how long its periodic runs took.
package history

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"spot-agent/event"
	"spot-agent/internal/async"
	"spot-agent/internal/fsutil/confine"
)

const (
	formatVersion = 1
	keptRuns      = 10
	maxSize       = 4 << 20
	// writePatience is all that a stuck disk can cost a handler.
	writePatience = 250 * time.Millisecond
)

// Page is one handler's history.
type Page struct {
	Version int       `json:"version"`
	Handler string    `json:"handler"`
	Updated time.Time `json:"updated"`
	// LastGood dates the last checkpoint that was made or restored here.
	LastGood time.Time `json:"last_good,omitzero"`
	// Instance is the VM that LastGood is about, if it was known.
	Instance event.Instance `json:"instance,omitzero"`
	// Periodic holds the latest runs, newest first.
	Periodic []Run `json:"periodic,omitempty"`
	// Every comes from the config.
	Every time.Duration `json:"-"`
}

// Run is one periodic checkpoint.
type Run struct {
	Began  time.Time    `json:"began"`
	TookMS event.Millis `json:"took_ms"`
	Result event.Result `json:"result"`
	Error  string       `json:"error,omitempty"`
	// CommandMS is how long its command took, if it has one and that succeeded.
	CommandMS event.Millis   `json:"command_ms,omitempty"`
	Instance  event.Instance `json:"instance,omitzero"`
}

// Add puts a run first, and drops the oldest.
func (p *Page) Add(run Run) {
	p.Periodic = slices.Concat([]Run{run}, p.Periodic[:min(len(p.Periodic), keptRuns-1)])
}

// Book keeps a Page in state_dir, and in memory in case that disk is full.
type Book struct {
	Handler string

	writing sync.Mutex
	latest  atomic.Pointer[Page]
	vm      atomic.Pointer[func() event.Instance]
}

// Identify makes this the book of one VM, which shows nothing that another has written.
func (b *Book) Identify(vm func() event.Instance) { b.vm.Store(&vm) }

// without drops the parts of the page that are by a maker.
func (p Page) without(maker func(event.Instance) bool) Page {
	if maker(p.Instance) {
		p.LastGood, p.Instance = time.Time{}, event.Instance{}
	}
	p.Periodic = slices.DeleteFunc(slices.Clone(p.Periodic), func(run Run) bool { return maker(run.Instance) })
	return p
}

// File names a file in state_dir about a subject, which may hold slashes and
// whose letter case does not matter.
func File(stateDir, subject, kind string) string {
	return filepath.Join(stateDir, "checkpoints", fmt.Sprintf("%.8x.%s.json", sha256.Sum256([]byte(strings.ToLower(subject))), kind))
}

// Read takes a file that is missing, damaged or of another format for an empty one.
func (b *Book) Read(stateDir string) Page {
	page := b.read(stateDir)
	if identify := b.vm.Load(); identify != nil {
		vm := (*identify)()
		return page.without(func(maker event.Instance) bool { return maker.Known() && !vm.Succeeds(maker) })
	}
	return page
}

func (b *Book) read(stateDir string) Page {
	var page Page
	if file, err := confine.OpenFile(File(stateDir, b.Handler, "ledger"), os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		defer file.Close()
		if json.NewDecoder(io.LimitReader(file, maxSize)).Decode(&page) != nil || page.Version != formatVersion {
			page = Page{}
		}
	}
	if own := b.latest.Load(); own != nil && own.Updated.After(page.Updated) {
		return *own
	}
	return page
}

// Update changes the page, and puts the VM's name on it. change may set LastGood,
// but does not see it. A failure to write is only logged.
func (b *Book) Update(stateDir string, log logrus.FieldLogger, change func(*Page)) {
	async.Within(writePatience, func() {
		b.writing.Lock()
		defer b.writing.Unlock()
		var vm event.Instance
		if identify := b.vm.Load(); identify != nil {
			vm = (*identify)()
		}
		old := b.read(stateDir).without(vm.Disowns)
		page := Page{Periodic: old.Periodic}
		if change(&page); page.LastGood.IsZero() {
			page.LastGood, page.Instance = old.LastGood, old.Instance
		}
		if vm.Known() {
			page.Instance = vm
			for i := range page.Periodic {
				page.Periodic[i].Instance = vm
			}
		}
		page.Version, page.Handler, page.Updated = formatVersion, b.Handler, time.Now().UTC()
		b.latest.Store(&page)
		if err := write(File(stateDir, b.Handler, "ledger"), page); err != nil {
			log.WithError(err).WithField("handler", b.Handler).Warn("cannot write the checkpoint's history")
		}
	})
}

// Claim puts the VM's name on what was written without it.
func (b *Book) Claim(stateDir string, log logrus.FieldLogger) {
	if nameless := b.read(stateDir).without(event.Instance.Known); !nameless.LastGood.IsZero() || len(nameless.Periodic) > 0 {
		b.Update(stateDir, log, func(*Page) {})
	}
}

// write does not sync: the page is only advice, and the disk may have gigabytes to write first.
func write(path string, page Page) error {
	data, err := json.Marshal(page)
	if err != nil {
		return err
	}
	folder, err := confine.MkdirAll(filepath.Dir(path), 0o700)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := folder.Allows(confine.Write | confine.Enter); err != nil {
		return err
	}
	draft, err := os.CreateTemp(folder.Pinned(), ".ledger-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(append(data, '\n'))
	if err = errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), filepath.Join(folder.Pinned(), filepath.Base(path)))
}
