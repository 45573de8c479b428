//go:build recipes

package recipes

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"spot-agent/test/internal/harness"
)

func startRedis(h *host, args ...string) *harness.Process {
	harness.Must(h.t, os.MkdirAll("/var/lib/redis", 0o755))
	server := h.start("redis-server", append([]string{"--dir", "/var/lib/redis", "--dbfilename", "test.rdb"}, args...)...)
	h.awaitOutput("PONG", "redis-cli", "PING")
	return server
}

// writeUntilCut adds keys for as long as Redis lives. The function that it
// returns waits for that, and gives how many were acknowledged.
func writeUntilCut(t *testing.T) (acknowledged func() int) {
	connection, err := net.Dial("tcp", "127.0.0.1:6379")
	harness.Must(t, err)
	var count atomic.Int64
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer connection.Close()
		for replies := bufio.NewReader(connection); ; count.Add(1) {
			fmt.Fprintf(connection, "RPUSH log %d\r\n", count.Load()+1)
			if reply, _ := replies.ReadString('\n'); reply != fmt.Sprintf(":%d\r\n", count.Load()+1) {
				return
			}
		}
	}()
	harness.Eventually(t, "writes", func() bool { return count.Load() > 1000 })
	return func() int {
		<-done
		return int(count.Load())
	}
}

// lostWrites cuts the power once meanwhile has run, and counts what is missing afterwards.
func lostWrites(h *host, settings []string, meanwhile func()) int {
	server := startRedis(h, settings...)
	acknowledged := writeUntilCut(h.t)
	meanwhile()
	cutPower(server)
	written := acknowledged()
	startRedis(h, settings...)
	kept, err := strconv.Atoi(h.run("redis-cli", "LLEN", "log"))
	harness.Must(h.t, err)
	h.t.Logf("%d writes were acknowledged, and %d kept", written, kept)
	return max(0, written-kept)
}

func TestRedisKeepsEveryAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{"defaults": nil, "no save points": {"--save", ""}, "append only": {"--appendonly", "yes"}} {
		t.Run(name, func(t *testing.T) {
			onHost(t, "redis", func(h *host) {
				if lost := lostWrites(h, settings, func() { h.preempt("redis=ok") }); lost > 0 {
					t.Errorf("%d writes were lost", lost)
				}
			})
		})
	}
}

func TestRedisOutwaitsABackgroundSave(t *testing.T) {
	onHost(t, "redis", func(h *host) {
		lost := lostWrites(h, []string{"--rdb-key-save-delay", "2000000"}, func() {
			h.run("redis-cli", "-e", "BGSAVE")
			h.preempt("redis=ok")
		})
		if lost > 0 {
			t.Errorf("%d writes were lost", lost)
		}
	})
}

func TestRedisLosesWritesWithoutTheAgent(t *testing.T) {
	onHost(t, "redis", func(h *host) {
		if lostWrites(h, nil, func() {}) == 0 {
			t.Error("nothing was lost, so the test with the agent proves nothing")
		}
	})
}

func TestRedisTakesWritesAgainAfterARehearsal(t *testing.T) {
	onHost(t, "redis", func(h *host) {
		startRedis(h)
		h.Run(0, "rehearse", "--yes")
		harness.WantText(t, h.run("timeout", "60", "redis-cli", "SET", "a", "1"), "OK")
	})
}

func TestRedisThatCannotSaveIsNotOK(t *testing.T) {
	onHost(t, "redis", func(h *host) {
		startRedis(h)
		harness.Must(t, os.MkdirAll("/var/lib/redis/test.rdb/in-the-way", 0o755))
		h.Write("config.yaml", h.Read("config.yaml")+"\nbudget: 7s\n")
		h.preempt("redis=timeout")
	})
}

func TestRedisWithAPassword(t *testing.T) {
	onHost(t, "redis", func(h *host) {
		startRedis(h)
		h.run("redis-cli", "-e", "CONFIG", "SET", "requirepass", "a b'$c")
		h.preempt("redis=failed")

		h.Reboot()
		writeSecret(t, "redis-password", "a b'$c")
		h.Write("config.yaml", strings.Replace(h.Read("config.yaml"), "# env:", "env:", 1))
		h.preempt("redis=ok")
	})
}

func TestRedisKeepsSomeoneElsesPause(t *testing.T) {
	onHost(t, "redis", func(h *host) {
		startRedis(h)
		h.Run(0, "rehearse", "--yes") // leaves no claim on a later pause
		h.run("redis-cli", "-e", "CLIENT", "PAUSE", "3600000", "WRITE")
		h.start("redis-cli", "SET", "a", "1")
		h.awaitOutput("blocked_clients:1", "redis-cli", "INFO", "clients")
		h.Run(0, "rehearse", "--yes")
		if value := h.run("redis-cli", "GET", "a"); value != "" {
			t.Error("the write went through")
		}
	})
}

func TestRedisTakesWritesBetweenPeriodicSaves(t *testing.T) {
	onHost(t, "redis", func(h *host) {
		startRedis(h)
		h.Write("config.yaml", strings.Replace(h.Read("config.yaml"), "    path:", "    every: 1s\n    path:", 1))
		h.Daemon()
		for _, value := range []string{"first-value", "second-value"} {
			h.run("timeout", "60", "redis-cli", "SET", "a", value)
			harness.Eventually(t, "a save of "+value, func() bool {
				saved, _ := os.ReadFile("/var/lib/redis/test.rdb")
				return strings.Contains(string(saved), value)
			})
		}
	})
}

// As when the handler is given a `user`, who cannot write to /run.
func TestRedisIsNotPausedForLongWithoutANoteOfIt(t *testing.T) {
	onHost(t, "redis", func(h *host) {
		startRedis(h)
		harness.Must(t, os.Symlink("/nowhere/note", "/run/spot-agent-paused-redis"))
		h.Write("config.yaml", strings.Replace(h.Read("config.yaml"), "    path:", "    every: 1s\n    path:", 1))
		h.Daemon()
		harness.Eventually(t, "a save", func() bool {
			_, err := os.Stat("/var/lib/redis/test.rdb")
			return err == nil
		})
		harness.WantText(t, h.run("timeout", "20", "redis-cli", "SET", "a", "1"), "OK")
	})
}
