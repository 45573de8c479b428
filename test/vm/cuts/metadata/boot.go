package main

import (
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"
)

// beginBoot sets this copy of a snapshot apart from every other, as a real boot would be: in its clock, its ID and its randomness.
func beginBoot(unixTime, id string) {
	seconds, err := strconv.ParseInt(unixTime, 10, 64)
	must(err)
	var now unix.Timespec
	must(unix.ClockGettime(unix.CLOCK_BOOTTIME, &now))
	now.Sec += seconds
	must(unix.ClockSettime(unix.CLOCK_REALTIME, &now))

	must(os.WriteFile("/run/boot_id", []byte(id+"\n"), 0o444))
	must(unix.Mount("/run/boot_id", "/proc/sys/kernel/random/boot_id", "", unix.MS_BIND, ""))

	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	must(err)
	defer random.Close()
	_, err = random.WriteString(id)
	must(err)
	must(unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0))
}

// finishBoot mounts the store, and the disk with all that the agent and the workloads keep.
func finishBoot(units []string) {
	must(unix.Mount("/dev/vdb", "/mnt/store", "ext4", 0, ""))
	must(os.MkdirAll("/mnt/disk", 0o755))
	must(unix.Mount("/dev/vdc", "/mnt/disk", "ext4", 0, ""))
	for _, folder := range []string{"/data", "/etc/spot-agent", "/var/lib/spot-agent"} {
		must(os.MkdirAll(folder, 0o755))
		must(os.MkdirAll("/mnt/disk"+folder, 0o755))
		must(unix.Mount("/mnt/disk"+folder, folder, "", unix.MS_BIND, ""))
	}
	// It fails if a shutdown has begun already.
	_ = exec.Command("systemctl", append([]string{"start", "--no-block"}, units...)...).Run()
}
