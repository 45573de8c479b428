package oneliner

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestOnlyWhatIsKnownForASettingGoesToTheStore(t *testing.T) {
	for want, variables := range map[variableKind][]string{
		setting: {
			"PATH=/home/alice/miniconda3/envs/sim/bin:/usr/bin", "VIRTUAL_ENV=/gone/virtualenvironment", "LC_ALL=C.UTF-8", "GOOGLE_APPLICATION_CREDENTIALS=/dev/null",
			"SEED=123456", "MODEL=resnet-50", "NUM_EPOCHS=1000", "CUDA_VISIBLE_DEVICES=0,1", "XLA_FLAGS=--xla_force_host_platform_device_count=8",
			"EMPTY=", "ALPHA=0.25", "DECAY=1e-4", "N=100", "FAST=True", "TOKENIZERS_PARALLELISM=false", "JAVA_OPTS=-Xmx4g", "HISTORY=30", "LESSON=3",
			"LDFLAGS=-L/opt/openssl@3/lib", "CFLAGS=-O3 -Wno-pass-failed",
		},
		secret: {
			"HF_TOKEN=abc", "PGPASSWORD=1234", "AWS_SECRET_ACCESS_KEY=/abc+def", "SLACK_WEBHOOK=https://example.com/T0/aaaabbbbccccdddd", "JAVA_OPTS=-Ddb.pw=p", "CFLAGS=-O2 -DLICENSE=1234",
			"DATABASE_URL=postgres://u:p@h/d", "DB=user=u password=p", "REPO_PATH=https://u:p@example.com/r",
		},
		unclear: {
			"DB=hunter2", "DOOR=4821", "FLAVOUR=mild", "OPENAI=sk-aaaabbbbccccdddd", "ID=123e4567-e89b-12d3-a456-426614174000",
			"TF_VAR_admin=hunter2", "MODEL=sk-aaaabbbbccccdddd", "PROMPT=a text that is much longer than a few words",
			"WALLET_SEED=zebra apple mango", "CARD_CVV=737", "MY_PIN=123", "DB_LOGIN=hunter2", "GUROBI_LICENSE=12-34", "TF_TOKEN_app=abc", "MAX_TOKENS=512", "TOKENIZER=gpt2", "NUM_PASSES=3",
			"JAVA_OPTS=-Dapi.auth=hunter2", "JAVA_TOOL_OPTIONS=-Ddb=jdbc:oracle:thin:scott/tiger@db:1521/x",
		},
		personal: {"HOSTNAME=vm-1", "EDITOR=vim", "LESSOPEN=| /usr/bin/lesspipe %s", "HISTSIZE=1000"},
	} {
		for _, variable := range variables {
			if name, value, _ := strings.Cut(variable, "="); kindOf(name, value) != want {
				t.Errorf("%s is of kind %d, want %d", variable, kindOf(name, value), want)
			}
		}
	}
}

func TestAVariableOfTheLoginTravelsOnlyIfItIsHarmless(t *testing.T) {
	for variable, want := range map[string]bool{
		"BROWSER=firefox": true, "XDG_DATA_DIRS=/usr/local/share:/usr/share:/var/lib/snapd/desktop": true,
		"ONCALL_PAGER=/usr/local/bin/page --token 9f8e7d6c5b4a39281706f5e4": false,
		"LESS_TOKEN=abc123": false, "ONCALL_PAGER=token=abc123": false, "DEBUGINFOD_URLS=https://u:p@example.com": false,
	} {
		if name, value, _ := strings.Cut(variable, "="); isHarmless(name, value) != want {
			t.Errorf("%s: got %t", variable, !want)
		}
	}
}

func TestTheVariablesThatAJobUsesAreFound(t *testing.T) {
	dir, elsewhere := filepath.Join(t.TempDir(), "a [b]"), t.TempDir()
	for path, text := range map[string]string{
		dir + "/sim.py": `os.environ["PYTHON"]; os.getenv("ETL_" + key); print("no WORD here", "$LONGER_NAME")`, dir + "/Makefile": "$(MAKE_VAR)", dir + "/src/lib/run.js": "process.env.NODE",
		dir + "/sim": "\x7fELF\x00COMPILED\x00", elsewhere + "/run.sh": "echo ${SCRIPT:-x}",
		dir + "/.git/hooks/check": "$HIDDEN", dir + "/venv/lib/python3/site.py": "'LIBRARY'",
	} {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	if err := syscall.Mkfifo(dir+"/pipe", 0o644); err != nil {
		t.Fatal(err)
	}
	want := []string{"COMPILED", "ETL_COUNTRY", "LINE", "MAKE_VAR", "NODE", "PYTHON", "SCRIPT"}
	got := usedBy([]string{"sh", elsewhere + "/run.sh", "$LINE"}, dir, append([]string{"WORD", "LONGER", "HIDDEN", "LIBRARY"}, want...))
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
