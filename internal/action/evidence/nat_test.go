//go:build tools

package evidence

import "testing"

func TestConnectionsToAPortThatNATForwards(t *testing.T) {
	isolated(t, func() {
		shell(t, "/", `nft 'table ip nat { chain out { type nat hook output priority -100; tcp dport 8080 dnat to 127.0.0.2:80; }; }'`)
		listener := listen(t, "127.0.0.2:80")
		dial(t, "127.0.0.1:8080")
		server := accept(t, listener)
		dial(t, "127.0.0.2:80")
		awaitConnections(t, "at the inner port", 80, 2)
		awaitConnections(t, "at the published port", 8080, 1)
		must(t, server.Close())
		awaitConnections(t, "answered", 8080, 0)
	})
}
