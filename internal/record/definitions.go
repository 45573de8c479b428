package record

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spot-agent/event"
	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/fsutil/durable"
)

// definitionsFolder holds the config of each handler that has a resume. That may
// have secrets in it, so records only name these files.
const definitionsFolder = "resumes"

// ReadDefinition returns the handler's config that a record names. Root may run
// it, so it has to be the agent's own file, with the very content that was named.
func ReadDefinition(stateDir, id string) (event.Definition, error) {
	folder, err := confine.Resolve(filepath.Join(stateDir, definitionsFolder), confine.Enter)
	if err != nil {
		return event.Definition{}, err
	}
	defer folder.Close()
	return readDefinition(folder, id)
}

func readDefinition(folder *confine.Path, id string) (event.Definition, error) {
	file, err := openIn(folder, filepath.Base(id)+".json", os.O_RDONLY)
	if err != nil {
		return event.Definition{}, err
	}
	defer file.Close()
	text, err := readAll(file)
	if definition := event.NewDefinition(text); err != nil || isOwn(file) && definition.ID == id {
		return definition, err
	}
	return event.Definition{}, fmt.Errorf("%s is not as the agent wrote it", file.Name())
}

func (r *Recorder) saveDefinitions(events *confine.Path, definitions []event.Definition) error {
	var folder *confine.Path
	err := withRoom(events, func() (err error) {
		folder, err = makeFolder(r.dir, definitionsFolder)
		return err
	})
	if err != nil {
		return err
	}
	defer folder.Close()
	for _, d := range definitions {
		if _, readErr := readDefinition(folder, d.ID); readErr == nil {
			continue
		}
		file, err := create(events, folder, d.ID+".json", d.Text)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Truncate(int64(len(d.Text))), file.Close(), durable.Trees(filepath.Join(folder.Real, d.ID+".json"))); err != nil {
			return err
		}
		_ = reserve(events)
	}
	return nil
}

// pruneDefinitions leaves those of the armed config, and those that may still be resumed.
func (r *Recorder) pruneDefinitions(events *confine.Path) {
	folder, err := confine.Resolve(filepath.Join(r.dir, definitionsFolder), writable)
	if err != nil {
		return
	}
	defer folder.Close()
	// They are listed first, because a rehearsal beside the daemon writes its record first.
	names, _ := listFolder(folder)
	drop := func(id string) {
		names = slices.DeleteFunc(names, func(name string) bool { return name == id+".json" })
	}
	for _, d := range r.armed {
		drop(d.ID)
	}
	if len(names) == 0 || len(r.files) > 0 {
		return
	}
	stored, err := readFolder(events, extension, periodicExtension)
	if err != nil {
		return
	}
	for _, s := range stored {
		for _, h := range s.Report.Handlers {
			if !s.Report.Settled {
				drop(h.Definition)
			}
		}
	}
	for _, name := range names {
		if id, ok := strings.CutSuffix(name, ".json"); ok && len(id) == len(event.NewDefinition(nil).ID) {
			_ = os.Remove(in(folder, name))
		}
	}
}
