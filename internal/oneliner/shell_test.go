package oneliner

import (
	"strings"
	"testing"
)

func TestOnlySettingsGoToTheStore(t *testing.T) {
	for variable, want := range map[string]bool{
		"PATH=/home/alice/miniconda3/envs/sim/bin:/usr/bin": true, "VIRTUAL_ENV=/gone/virtualenvironment": true, "LC_ALL=C.UTF-8": true,
		"SEED=7": true, "MODEL=resnet-50": true, "CUDA_VISIBLE_DEVICES=0,1": true, "EMPTY=": true, "GOOGLE_APPLICATION_CREDENTIALS=/dev/null": true,

		"HF_TOKEN=abc": false, "PGPASSWORD=1234": false, "AWS_SECRET_ACCESS_KEY=/abc+def": false, "SLACK_WEBHOOK=x": false, "MY_PIN=1234": false,
		"DB_LOGIN=hunter2": false, "GUROBI_LICENSE=12-34": false,
		"DATABASE_URL=postgres://u:p@h/d": false, "OPENAI=sk-aaaabbbbccccdddd": false, "DB=user=u password=p": false,
		"ID=123e4567-e89b-12d3-a456-426614174000": false, "REPO_PATH=https://u:p@example.com/r": false,
	} {
		if name, value, _ := strings.Cut(variable, "="); isPlain(name, value) != want {
			t.Errorf("%s: plain is %v", variable, !want)
		}
	}
}
