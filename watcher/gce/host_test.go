package gce

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"testing/fstest"
)

// Only the choice is tested with the real addresses. Nothing here dials them.
func TestHostFollowsTheRoutes(t *testing.T) {
	const (
		heading    = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"
		default4   = "ens4\t00000000\t0100800A\t0003\t0\t0\t100\t00000000\t0\t0\t0\n"
		server4    = "ens4\tFEA9FEA9\t00000000\t0005\t0\t0\t100\tFFFFFFFF\t0\t0\t0\n"
		docker4    = "docker0\t000011AC\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\t0\t0\n"
		private4   = "tun0\t0000000A\t0100080A\t0003\t0\t0\t0\t000000FF\t0\t0\t0\n"
		linkLocal4 = "ens4\t0000FEA9\t00000000\t0001\t0\t0\t1002\t0000FFFF\t0\t0\t0\n"
		rejected4  = "*\tFEA9FEA9\t00000000\t0205\t0\t0\t0\tFFFFFFFF\t0\t0\t0\n"

		zero       = "00000000000000000000000000000000"
		rejected6  = zero + " 00 " + zero + " 00 " + zero + " ffffffff 00000001 00000000 00200200       lo\n"
		linkLocal6 = "fe800000000000000000000000000000 40 " + zero + " 00 " + zero + " 00000100 00000001 00000000 00000001     ens4\n"
		default6   = zero + " 00 " + zero + " 00 fe800000000000000000000000000001 00000064 00000003 00000000 00450003     ens4\n"
		server6    = "fd2000ce000000000000000000000254 80 " + zero + " 00 " + zero + " 00000064 00000001 00000000 00000005     ens4\n"

		v4, v6 = "169.254.169.254", "[fd20:ce::254]"
	)
	for name, c := range map[string]struct{ given, routes4, routes6, want string }{
		"no network yet":             {"", "", rejected6 + linkLocal6, v4},
		"IPv4 only":                  {"", default4, "", v4},
		"dual stack":                 {"", docker4 + default4, default6, v4},
		"dual stack with no default": {"", server4, default6, v4},
		"IPv6 only":                  {"", "", linkLocal6 + default6 + rejected6, v6},
		"IPv6 with no default":       {"", "", server6, v6},
		"IPv6 beside local IPv4":     {"", docker4 + private4 + linkLocal4 + rejected4, default6, v6},
		"a table that is cut off":    {"", default4[:20], default6[:40], v4},
		"the variable wins":          {"127.0.0.1:8080", "", default6, "127.0.0.1:8080"},
	} {
		tables := fstest.MapFS{"route": {Data: []byte(heading + c.routes4)}}
		if c.routes6 != "" {
			tables["ipv6_route"] = &fstest.MapFile{Data: []byte(c.routes6)}
		}
		if got := chooseHost(c.given, tables); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestEveryClientChoosesAgainAfterAFailure(t *testing.T) {
	const closed = "127.0.0.1:1"
	t.Setenv("GCE_METADATA_HOST", closed)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) }))
	defer server.Close()
	address := server.Listener.Addr().String()
	var looks atomic.Int32
	locate := func() string {
		if looks.Add(1) == 1 {
			return closed // no route yet
		}
		return address
	}

	client := NewClient(nil)
	client.locate = locate
	defer client.Reconnect()
	if _, err := client.Get(t.Context(), Name); err == nil {
		t.Error("a closed port answered")
	}
	if reply, err := client.Get(t.Context(), Name); err != nil || reply.Value != address {
		t.Errorf("Get: %+v, %v", reply, err)
	}
	if err := client.Put(t.Context(), GuestAttributes+"a/b", "c"); err != nil || looks.Load() != 2 {
		t.Errorf("Put: %v, after %d looks at the routes", err, looks.Load())
	}

	looks.Store(0)
	if value, err := newLibrary(locate).GetWithContext(t.Context(), Name); err != nil || value != address {
		t.Errorf("the library: %q, %v", value, err)
	}
	if got := os.Getenv("GCE_METADATA_HOST"); got != closed {
		t.Errorf("commands would inherit GCE_METADATA_HOST=%s", got)
	}
}
