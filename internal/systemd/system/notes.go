package system

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"spot-agent/internal/fsutil/confine"
	"spot-agent/internal/proc"
)

// bootNotes are small files in runtime_dir about the shutdown under way. They outlive
// a crash of the agent, but count for nothing in another boot, or if a user wrote them.
type bootNotes struct{ dir string }

func (n bootNotes) write(name, text string) error {
	file, err := confine.OpenFile(filepath.Join(n.dir, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(proc.BootID() + "\n" + text)
	return err
}

// read returns "" if there is no such note.
func (n bootNotes) read(name string) string {
	file, err := confine.Resolve(filepath.Join(n.dir, name), confine.Read)
	if err != nil {
		return ""
	}
	defer file.Close()
	data, _ := file.Head(1 << 20)
	if text, current := strings.CutPrefix(string(data), proc.BootID()+"\n"); current && int(file.Stat.Uid) == os.Geteuid() {
		return text
	}
	return ""
}

func (n bootNotes) remove(name string) {
	if dir, err := confine.Resolve(n.dir, confine.Write); err == nil {
		defer dir.Close()
		_ = os.Remove(filepath.Join(dir.Pinned(), name))
	}
}
