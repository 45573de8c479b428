// Command guest is the guest's end of a relay.
//
//	guest DEVICE LISTEN TARGET
package main

import (
	"log"
	"net"
	"os"

	"spot-agent/test/internal/relay"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: guest DEVICE LISTEN TARGET")
	}
	line, err := os.OpenFile(os.Args[1], os.O_RDWR, 0)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(relay.Serve(line, listener, os.Args[3]))
}
