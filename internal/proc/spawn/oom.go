package spawn

import (
	"bytes"
	"os"
	"os/exec"
	"sync"
)

// shield is the agent's protection from the OOM killer. A child inherits it at
// the fork, and Go has no hook there, so it is lowered for just that moment.
type shield struct {
	file  *os.File
	score []byte

	mu       sync.Mutex
	starting int
}

// oomScore returns nil if the agent has no protection to pass on.
var oomScore = sync.OnceValue(func() *shield {
	const path = "/proc/self/oom_score_adj"
	score, err := os.ReadFile(path)
	if err != nil || !bytes.HasPrefix(score, []byte("-")) {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil
	}
	return &shield{file: file, score: score}
})

func startUnshielded(cmd *exec.Cmd) error {
	if s := oomScore(); s != nil {
		s.count(+1)
		defer s.count(-1)
	}
	return cmd.Start()
}

func (s *shield) count(delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.starting += delta
	score := s.score
	if s.starting > 0 {
		score = []byte("0")
	}
	_, _ = s.file.WriteAt(score, 0)
}
