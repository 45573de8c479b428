// Command metadata is the guest's metadata server in the campaign of power cuts. It takes its
// orders from the serial port, so it needs no guest agent and works from the start of the boot.
package main

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spot-agent/internal/simulator"
	"spot-agent/test/vm/cuts/work"
	"spot-agent/watcher/gce"
)

func main() {
	port, err := os.OpenFile(work.Port, os.O_RDWR|syscall.O_NOCTTY, 0)
	must(err)
	// An echo could land inside another line.
	modes, err := unix.IoctlGetTermios(int(port.Fd()), unix.TCGETS)
	must(err)
	modes.Lflag &^= unix.ECHO
	modes.Oflag &^= unix.OPOST
	modes.Cflag = modes.Cflag&^unix.CBAUD | unix.B115200
	must(unix.IoctlSetTermios(int(port.Fd()), unix.TCSETS, modes))

	server := simulator.New()
	listener, err := net.Listen("tcp", "127.0.0.1:8169")
	must(err)
	go func() { must(server.Serve(listener)) }()
	become := func(vm string) {
		server.Set(gce.ID, vm)
		server.Set(gce.Name, "vm-"+vm)
		work.Tell("vm-"+vm, work.Booted, 0)
	}
	if vm := os.Getenv("VM_NUMBER"); vm != "" {
		become(vm)
	}

	for orders := bufio.NewScanner(port); orders.Scan(); {
		switch words := strings.Split(strings.TrimSpace(orders.Text()), " "); words[0] {
		case work.Preempt:
			server.Preempt()
		case work.Finish:
			must(os.WriteFile(work.FinishFile(words[1]), nil, 0o644))
		case work.Alarm:
			length, err := time.ParseDuration(words[1])
			must(err)
			time.AfterFunc(length, func() { fmt.Println("mark alarm") })
		case work.Boot:
			beginBoot(words[2], words[3])
			become(words[1])
			go finishBoot(words[4:])
		}
	}
}

func must(err error) {
	if err != nil {
		log.Fatal("metadata failed: ", err)
	}
}
