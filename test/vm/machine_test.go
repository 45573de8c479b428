//go:build vm

package vm

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// Files in a machine's folder.
const (
	diskFile    = "disk.img"
	consoleFile = "console.log"
)

// kernelArgs can be added to with a second -append flag, which replaces the first.
const kernelArgs = "root=/dev/vda rootfstype=ext4 rw console=ttyS0 quiet mitigations=off no_timer_check cryptomgr.notests"

// machine is one QEMU process.
type machine struct {
	process *os.Process
	monitor *channel
	agent   *channel
	off     chan struct{} // closed when QEMU has exited
}

// powerOn starts QEMU on the disk in dir with the kernel in image. With a
// memory file, the guest carries on from there instead of booting. flags go to QEMU.
func powerOn(image, dir string, memory *os.File, flags ...string) (*machine, error) {
	m, err := launch(image, dir, memory, flags...)
	if err != nil || memory != nil {
		return m, err
	}
	if _, err := m.run(awaitBoot); err != nil {
		return nil, m.abandon(dir, err)
	}
	return m, nil
}

// launch is powerOn that does not wait for the boot.
func launch(image, dir string, memory *os.File, flags ...string) (*machine, error) {
	monitor, monitorPeer, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer monitorPeer.Close()
	agent, agentPeer, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer agentPeer.Close()

	cmd := exec.Command("qemu-system-x86_64",
		// QEMU's default network would let the guest reach a real metadata server.
		"-nic", "none",
		"-accel", "tcg", "-nodefaults", "-display", "none", "-no-reboot", "-m", "768",
		"-kernel", filepath.Join(image, "vmlinuz"), "-initrd", filepath.Join(image, "initrd.img"),
		"-append", kernelArgs,
		// A cut loses what the guest has not written out. The host need not sync it.
		"-drive", "file="+diskFile+",format=raw,if=virtio,cache=unsafe",
		"-serial", "file:"+consoleFile,
		"-chardev", "socket,id=monitor,fd=3", "-mon", "monitor,mode=control",
		"-chardev", "socket,id=agent,fd=4",
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent,name=control")
	cmd.Dir, cmd.Args = dir, append(cmd.Args, flags...)
	cmd.ExtraFiles = []*os.File{monitorPeer, agentPeer}
	if memory != nil {
		cmd.Args = append(cmd.Args, "-incoming", "fd:5")
		cmd.ExtraFiles = append(cmd.ExtraFiles, memory)
	}
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	m := &machine{process: cmd.Process, monitor: monitor, agent: agent, off: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // being killed is the power cut
		_ = errors.Join(monitor.conn.Close(), agent.conn.Close())
		close(m.off)
	}()

	err = monitor.call("qmp_capabilities", nil, nil)
	if err == nil && memory != nil {
		err = m.awaitMigration()
	}
	if err == nil {
		err = monitor.call("cont", nil, nil)
	}
	if err != nil {
		return nil, m.abandon(dir, err)
	}
	return m, nil
}

// abandon ends a machine that did not come up, and adds its console to the cause.
func (m *machine) abandon(dir string, cause error) error {
	m.cut()
	console, _ := os.ReadFile(filepath.Join(dir, consoleFile))
	return fmt.Errorf("%w\nconsole:\n%s", cause, console)
}

// logind is what reacts to the power button, so the boot has to be over.
const awaitBoot = `until systemctl is-system-running --wait | grep -qE 'running|degraded'; do sleep 1; done`

func socketPair() (*channel, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours := os.NewFile(uintptr(fds[0]), "host")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	return newChannel(conn), os.NewFile(uintptr(fds[1]), "qemu"), err
}

// cut takes the power away.
func (m *machine) cut() {
	_ = m.process.Kill() // it may be off already
	<-m.off
}

// save pauses the guest and writes its memory to a file in its folder.
func (m *machine) save(name string) error {
	type bandwidth struct {
		Max int64 `json:"max-bandwidth"`
	}
	type destination struct {
		URI string `json:"uri"`
	}
	return errors.Join(
		m.monitor.call("stop", nil, nil),
		m.monitor.call("migrate-set-parameters", bandwidth{1 << 40}, nil),
		m.monitor.call("migrate", destination{"exec:cat >" + name}, nil),
		m.awaitMigration())
}

func (m *machine) awaitMigration() error {
	return poll("the guest's memory", func() (bool, error) {
		var migration struct{ Status string }
		if err := m.monitor.call("query-migrate", nil, &migration); err != nil {
			return false, err
		}
		if migration.Status == "failed" {
			return false, errors.New("QEMU could not move the guest's memory")
		}
		return migration.Status == "completed", nil
	})
}

// run executes a script with "sh -e" as root and returns its output and errors.
func (m *machine) run(script string) (string, error) {
	request := struct {
		Path    string   `json:"path"`
		Args    []string `json:"arg"`
		Capture bool     `json:"capture-output"`
	}{"/bin/sh", []string{"-ec", "exec 2>&1\n" + script}, true}
	var process struct {
		PID int `json:"pid"`
	}
	if err := m.agent.call("guest-exec", request, &process); err != nil {
		return "", err
	}
	var status struct {
		Exited           bool
		ExitCode, Signal int
		Output           []byte `json:"out-data"`
	}
	err := poll(script, func() (bool, error) {
		err := m.agent.call("guest-exec-status", process, &status)
		return status.Exited, err
	})
	output := string(bytes.TrimSpace(status.Output))
	if err == nil && (status.ExitCode != 0 || status.Signal != 0) {
		err = fmt.Errorf("%s\nexit status %d, signal %d: %s", script, status.ExitCode, status.Signal, output)
	}
	return output, err
}
