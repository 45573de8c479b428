package action_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"spot-agent/event"
	"spot-agent/internal/action"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
	"spot-agent/internal/turns"
)

func TestAListIsExpandedAndEachValueStaysOneArgument(t *testing.T) {
	r := newTrial(t)
	const name = `a b'; $(touch hacked) "${SPOT_ZONE}" *`
	r.instance.Name = name
	r.start(`dir: ., command: [sh, -ec, 'printf "%s|" "${SPOT_INSTANCE}" "${1}" "$@" >got', sh,
		'--vm=${SPOT_INSTANCE}', '${SPOT_REHEARSAL}', '$${SPOT_ZONE}', '${HOME} $${1} $SPOT_ZONE ${file:/a}'],
		until: {command: [test, '${SPOT_ZONE}', =, zone-a]}`)
	r.ends(event.OK, "")
	r.want("arguments", r.read("got"), name+"|--vm="+name+"|--vm="+name+"||${SPOT_ZONE}|${HOME} $${1} $SPOT_ZONE ${file:/a}|")
}

func TestNoValueGoesIntoAScript(t *testing.T) {
	// CODE must keep its placeholder, and TEXT must lose it.
	for _, line := range []string{
		"sh -c CODE TEXT TEXT", "/bin/bash -ec CODE", "bash -c -e CODE", "bash -euo pipefail -c -- CODE", "bash --norc -O extglob -lc CODE TEXT",
		"env A=TEXT zsh -c CODE", "sudo -u app dash -c CODE TEXT", "timeout 5 busybox sh -c CODE", "docker exec TEXT sh -c CODE", "fish --command CODE",
		"su - app -c CODE", "su -lc CODE app", "su --command=CODE app", "runuser -l app -c CODE", "flock TEXT -c CODE", "flock -n -w 5 lock -c CODE", "flock lock save -c TEXT", "env -S CODE TEXT",
		"runuser -u app -- sh -c CODE", "runuser -u app -- save -c TEXT", "sh save.sh -c TEXT", "bash -e save.sh TEXT", "save -c TEXT", "sh -c",
	} {
		words := strings.Fields(line)
		list := strings.Fields(strings.NewReplacer("CODE", "${SPOT_HANDLER}", "TEXT", "${SPOT_HANDLER}").Replace(line))
		args, err := action.Arguments(list).Expand(&turns.Turn{Handler: "VALUE"})
		for i, arg := range args {
			if strings.Contains(arg, "VALUE") != strings.Contains(words[i], "TEXT") {
				t.Errorf("%s: got %q", line, args)
			}
		}
		if err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestOnlyAPlainValueGoesThroughSSH(t *testing.T) {
	list := action.Arguments{"ssh", "head", "drain '${SPOT_HANDLER}'"}
	if args, err := list.Expand(&turns.Turn{Handler: "vm-1"}); err != nil || args[2] != "drain 'vm-1'" {
		t.Errorf("got %q, %v", args, err)
	}
	if args, err := list.Expand(&turns.Turn{Handler: "a'; b"}); err == nil {
		t.Errorf("got %q", args)
	}
}

func TestAnUnknownVariableInAListIsAConfigError(t *testing.T) {
	for keys, want := range map[string]string{
		"command: [a, '${SPOT_INSTANC}']":                           "SPOT_INSTANCE",
		"until: {command: [a, 'x${SPOT_STEP}']}":                    "only in the environment",
		"command: a, resume: [a, '${SPOT_UNITS}']":                  "only in the environment",
		"command: a, env: {SPOT_UNITS: a}":                          "env cannot set",
		"command: [sh, -c, '${SPOT_OWN}', '$${SPOT_X}', '${HOME}']": "",
	} {
		d := &strictyaml.Decoder{}
		new(plugin.Loader).Decode(d, d.Parse("trial.yaml", []byte("{name: h, "+keys+"}")))
		if got := fmt.Sprint(d.Problems()); (d.Errors() > 0) != (want != "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %s", keys, got)
		}
	}
}

func TestAMissingValueIsAnError(t *testing.T) {
	for _, keys := range []string{
		`http: {method: DELETE, url: 'URL/nodes/${SPOT_INSTANCE}'}`,
		`http: {url: 'URL', headers: {Zone: '${SPOT_ZONE}'}}`,
		`http: {url: 'URL', json: {vm: '${SPOT_INSTANCE}'}}`,
		`command: 'touch $DIR/ran', env: {VM: '${SPOT_INSTANCE}'}`,
		`command: [touch, '$DIR/ran${SPOT_INSTANCE}']`,
		`command: 'touch $DIR/ran$SPOT_INSTANCE'`,
		`command: [env, sh, -c, 'touch $DIR/ran${SPOT_ZONE%-*}']`,
		`command: 'echo ${SPOT_ZONE:-none}; touch $DIR/ran$SPOT_ZONE'`,
	} {
		t.Run("", func(t *testing.T) {
			r := newTrial(t)
			r.instance = event.Instance{}
			url := r.serve(func(_ http.ResponseWriter, req *http.Request) { t.Errorf("%s %s was sent", req.Method, req.URL) })
			r.start("optional: true, " + strings.ReplaceAll(keys, "URL", url))
			if r.ends(event.Failed, "has no value"); !isGone(r.path("ran")) {
				t.Errorf("%s ran", keys)
			}
		})
	}
}

func TestAScriptThatAllowsForAMissingValueFindsItUnset(t *testing.T) {
	r := newTrial(t)
	r.instance = event.Instance{}
	r.start(`dir: ., env: {EMPTY: '${SPOT_SUMMARY}${SPOT_REHEARSAL}'},
		command: 'if [ -n "$SPOT_ZONE" ]; then exit 1$SPOT_ZONE; fi; echo "${SPOT_INSTANCE-unset}|${SPOT_SUMMARY-unset}|$EMPTY$SPOT_REHEARSAL$SPOT_UNITS" >got'`)
	r.ends(event.OK, "")
	r.want("variables", r.read("got"), "unset||")
}

func TestAScriptDoesNotRunIfAWrapperDroppedItsVariable(t *testing.T) {
	r := newTrial(t)
	r.start(`command: [env, -i, /bin/sh, -c, ': >$DIR/ran$SPOT_INSTANCE']`)
	if r.ends(event.Failed, "SPOT_INSTANCE"); !isGone(r.path("ran")) {
		t.Error("it ran")
	}
	r.start(`command: [env, A=1, /bin/sh, -c, ': >$DIR/ran$SPOT_INSTANCE; test -e $DIR/ranvm-1']`)
	r.ends(event.OK, "")
}
