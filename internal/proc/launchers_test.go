package proc

import (
	"strings"
	"testing"
)

func TestLaunchersAreKnownHoweverPythonRunsThem(t *testing.T) {
	for line, want := range map[string]bool{
		"-m accelerate.commands.launch train.py":                true,
		"-m accelerate.commands.accelerate_cli launch train.py": true,
		"/venv/bin/accelerate-launch train.py":                  true,
		"/venv/bin/torchrun train.py":                           true,
		"-mtorch.distributed.run train.py":                      true,
		"-um deepspeed.launcher.launch train.py":                true,
		"/venv/lib/torch/distributed/launch.py train.py":        true,
		"/venv/bin/ds train.py":                                 true,
		"/venv/bin/fabric run train.py":                         true,
		"/venv/bin/torchx run dist.ddp --script train.py":       true,
		"/venv/bin/horovodrun -np 2 python train.py":            true,
		"-m composer train.py":                                  true,
		"/venv/bin/ray job submit -- python train.py":           true,
		"/venv/bin/ray start --block":                           false,
		"-m cProfile train.py":                                  false,
		"-m mpi4py train.py":                                    false,
		"launch.py":                                             false,
		"train.py -m torch.distributed.run":                     false,
		"train.py deepspeed":                                    false,
		"-c run() torchrun":                                     false,
		"- torchrun":                                            false,
		"-m":                                                    false,
		"":                                                      false,
	} {
		for _, options := range []string{"", "-u", "-X dev", "-W ignore -Ximporttime", "-uW error", "-X time", "--check-hash-based-pycs never"} {
			c := candidate{args: strings.Fields("/venv/bin/python3.12 " + options + " " + line)}
			if c.isLauncher() != want {
				t.Errorf("%q: launcher is %t", c.args, !want)
			}
		}
	}
	if (candidate{args: []string{"php", "/usr/bin/composer"}}).isLauncher() {
		t.Error("another language's program was taken for Python's launcher")
	}
}
