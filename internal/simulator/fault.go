package simulator

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Fault is a way in which the server misbehaves: one of the constants, or an
// HTTP status such as "503". It also hits the polls that are open.
type Fault string

// The named faults.
const (
	Healthy   Fault = ""
	Reset     Fault = "reset"
	Silent    Fault = "silent"
	Empty     Fault = "empty"
	Garbage   Fault = "garbage"
	CutOff    Fault = "cut-off"
	Oversized Fault = "oversized"
	NoETag    Fault = "no-etag"
	NoWait    Fault = "no-wait"
)

// NamedFaults lists the faults that are not a status.
var NamedFaults = []Fault{Reset, Silent, Empty, Garbage, CutOff, Oversized, NoETag, NoWait}

// ParseFault reads a fault's name, a status from 300 to 599, or "none".
func ParseFault(text string) (Fault, error) {
	fault := Fault(strings.ToLower(text))
	if fault == "none" {
		return Healthy, nil
	}
	if status := fault.status(); status >= 300 && status <= 599 || slices.Contains(NamedFaults, fault) {
		return fault, nil
	}
	return "", fmt.Errorf("unknown fault %q: use none, a status such as 503, or one of %v", text, NamedFaults)
}

// SetFault applies a fault to one key, or with "" to the whole server, until the next call for that key.
func (s *Server) SetFault(key string, fault Fault) { s.change(func() { s.faults[key] = fault }) }

func (f Fault) status() int {
	status, _ := strconv.Atoi(string(f))
	return status
}

// answer plays the fault, if it replaces the reply. Bodies hold the word TRUE,
// to catch a client that only looks for it.
func (f Fault) answer(w http.ResponseWriter, r *http.Request) bool {
	body := "TRUE"
	switch f {
	case Healthy, NoETag, NoWait:
		return false
	case Reset:
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			if tcp, ok := conn.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0)
			}
			_ = conn.Close()
		}
		return true
	case Silent:
		// Like a dropped connection, this one stays dead when the fault ends.
		<-r.Context().Done()
		return true
	case Empty:
		body = ""
	case Garbage:
		body = "<html><body>TRUE</body></html>"
	case CutOff:
		w.Header().Set("Content-Length", "64")
	case Oversized:
		body += strings.Repeat(" ", 64<<10)
	default:
		w.WriteHeader(f.status())
	}
	_, _ = io.WriteString(w, body)
	return true
}
