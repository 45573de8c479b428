package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

// JobCommand is the hidden subcommand of demo that runs Job.
const JobCommand = "job"

const (
	totalSteps = 200
	// The job saves by itself this often, as most jobs do.
	saveEvery      = 80
	numbersPerStep = 500
	stepTime       = 15 * time.Millisecond
	checkpointName = "checkpoint.json"
)

// progress is the job's whole state.
type progress struct {
	Step   int `json:"step"`
	Primes int `json:"primes"`
}

// Job counts primes, from its checkpoint in dir if there is one, and prints its
// progress at the start and after each step. On SIGUSR1 it saves and stops working.
func Job(ctx context.Context, dir string, out io.Writer) error {
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	var p progress
	if saved, err := os.ReadFile(filepath.Join(dir, checkpointName)); err == nil {
		if err := json.Unmarshal(saved, &p); err != nil {
			return fmt.Errorf("the checkpoint is damaged: %w", err)
		}
	}
	for tick := time.Tick(stepTime); ; {
		if err := json.NewEncoder(out).Encode(p); err != nil || p.Step == totalSteps {
			return err
		}
		select {
		case <-asked:
			if err := p.save(dir); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
		}
		if p.advance(); p.Step%saveEvery == 0 {
			if err := p.save(dir); err != nil {
				return err
			}
		}
	}
}

func (p *progress) advance() {
	for n := p.Step * numbersPerStep; n < (p.Step+1)*numbersPerStep; n++ {
		if big.NewInt(int64(n)).ProbablyPrime(0) { // exact for numbers this small
			p.Primes++
		}
	}
	p.Step++
}

func (p *progress) save(dir string) error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, checkpointName), data, 0o600, renameio.WithTempDir(dir))
}
