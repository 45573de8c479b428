package action_test

import (
	"os"
	"testing"

	"spot-agent/event"
)

func TestEnvTakesSecretsAndVariablesAsText(t *testing.T) {
	r := newTrial(t)
	r.write("token", "a b; `id` ${SPOT_ZONE}\n")
	r.start(`dir: ., env: {TOKEN: "${file:$DIR/token}", WHO: "${SPOT_INSTANCE} $${HOME} $HOME"}, command: 'echo "$TOKEN|$WHO" >got'`)
	r.ends(event.OK, "")
	r.want("the variables", r.read("got"), "a b; `id` ${SPOT_ZONE}|vm-1 ${HOME} $HOME")

	r.start(`env: {TOKEN: "${file:$DIR/none}"}, command: "true"`)
	r.ends(event.Failed, "env TOKEN: secret "+r.path("none"))
}

func TestUntilOutput(t *testing.T) {
	r := newTrial(t)
	r.start(`dir: ., until: {command: "cat jobs 2>/dev/null", output: '^$'}`)
	r.stillWaits("exit status 1") // a command that fails is no evidence, whatever it prints
	r.write("new", "17\n")
	r.must(os.Rename(r.path("new"), r.path("jobs")))
	r.stillWaits(`printed "17", which does not match /^$/`)
	r.write("jobs", "\n")
	r.ends(event.OK, "")
}
