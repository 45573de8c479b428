package archive

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"spot-agent/internal/checkpoint/format"
	"spot-agent/internal/checkpoint/tree"
	"spot-agent/internal/store/gcs/gcstest"
)

// Not parallel: a child has copies of other tests' descriptors until its exec.
func TestWhatIsInUseIsNeverMoved(t *testing.T) {
	server := gcstest.Start(t, gcstest.Options{})
	source, v := newVM(t, server), newVM(t, server)
	source.save(files{"same": "1", "sub/step": "1", "gone/f": "1"})
	v.restore(RestoreOptions{}, Restored)
	must(t, os.RemoveAll(source.file("gone")))
	source.save(files{"sub/step": "2"})

	hold := func(workIn, open string) (release func()) {
		job := exec.Command("sleep", "600")
		file, err := os.Open(v.file(open))
		job.Dir, job.Stdin = v.file(workIn), file
		must(t, err, job.Start(), file.Close())
		return func() {
			_ = job.Process.Kill()
			_ = job.Wait()
		}
	}
	mapped := func() (release func()) {
		file, err := os.Open(v.file("sub/step"))
		must(t, err)
		data, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
		must(t, err, file.Close())
		return func() { must(t, unix.Munmap(data)) }
	}
	for name, use := range map[string]func() func(){
		"open": func() func() { return hold("..", "sub/step") }, "cwd": func() func() { return hold("gone", "same") },
		"open folder": func() func() { return hold("..", "gone") }, "mapped": mapped,
	} {
		t.Run(name, func(t *testing.T) {
			defer use()()
			v := vm{v.Archive, t}
			v.expectRefusal(RestoreOptions{}, tree.ErrInUse)
			v.expectRefusal(RestoreOptions{Force: true}, tree.ErrInUse)
		})
	}

	opened := make(chan *os.File, 1)
	once(server, gcstest.Download, format.PackFolder, func() gcstest.Fault {
		file, _ := os.Open(v.file("sub/step"))
		opened <- file
		return nil
	})
	v.expectRefusal(RestoreOptions{}, tree.ErrInUse)
	must(t, (<-opened).Close())

	defer hold(".", "same")()
	defer hold("sub", "same")()
	v.restore(RestoreOptions{}, Restored)
	v.expect(source.tree())
}
