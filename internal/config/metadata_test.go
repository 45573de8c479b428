package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"spot-agent/event"
	"spot-agent/watcher/gce"
)

type values = map[string]string

var (
	thisVM     = event.Instance{Name: "vm-1", ID: "1"}
	noAnswer   = Metadata(func() (gce.Attributes, error) { return gce.Attributes{}, errors.New("it did not answer in time") })
	fleetImage = values{"config.yaml": "metadata_config: true\nhandlers: {name: main, command: x}", "conf.d/z.yaml": "handlers: {name: layer, command: x}"}
)

func onVM(instance values) Metadata { return Given(gce.Attributes{Instance: instance, VM: thisVM}) }

func wantProblem(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("%q is missing from: %v", part, err)
		}
	}
}

func TestTheAttributeIsReadAfterTheFilesAndOnlyIfAskedFor(t *testing.T) {
	const handlers = "\uFEFFHandlers:\r\n- {name: extra, command: x, after: layer}\r\n"
	c, err := onVM(values{ConfigAttribute: handlers}).Load(save(t, fleetImage))
	if must(t, err); namesOf(c) != "main layer extra" {
		t.Errorf("the handlers are %s", namesOf(c))
	}
	c, err = Given(gce.Attributes{Project: values{ConfigAttribute: handlers}}).Load(save(t, fleetImage))
	if must(t, err); namesOf(c) != "main layer" {
		t.Errorf("with the project's attribute, the handlers are %s", namesOf(c))
	}
	wantProblem(t, c.Warnings, "the project's is ignored")

	unasked := Metadata(func() (gce.Attributes, error) { panic("a config that uses no attribute has asked for them") })
	_, err = unasked.Load(save(t, values{"config.yaml": `handlers: {name: a, command: 'echo ${attr:-x} ${attr:1} $${attr:a}'}`}))
	must(t, err)
}

func TestAMistakeNamesTheAttributeAndItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"handlers:\n- name: a\n  comand: x":                         `attribute spot-agent-config:3: handler "a": unknown key "comand"`,
		"\nreport_to: gs://elsewhere":                               "attribute spot-agent-config:2: unknown key \"report_to\": the attribute holds only `handlers`",
		"handlers:\n- {name: main, command: x}":                     "attribute spot-agent-config:2: handler \"main\": the name is repeated",
		"handlers:\n- name: a\n  command: [x, '${attr:shrad}']":     `:3: handler "a": ${attr:shrad}: neither this VM nor its project has that attribute: did you mean "shard"?`,
		"handlers:\n- name: a\n  command: rm -r /x/${attr:empty}":   "${attr:empty}: the attribute is empty",
		"handlers:\n- name: a\n  command: x ${attr:shard:-0}":       "takes no default",
		"handlers:\n- name: a\n  command: ${attr:a-b} ${attr:A_B}":  "would share the variable SPOT_ATTR_A_B",
		"handlers:\n- {name: a, command: x, dir: '/${attr:shard}'}": "variables are not expanded",
	} {
		_, err := onVM(values{ConfigAttribute: text, "shard": "3", "empty": "\n", "a-b": "1", "A_B": "2"}).Load(save(t, fleetImage))
		wantProblem(t, err, want)
	}
	_, err := onVM(values{DryRunAttribute: "ture"}).Load(save(t, fleetImage))
	wantProblem(t, err, `attribute spot-agent-dry-run: the instance's value "ture" is neither true nor false`)
	c, err := onVM(values{"Spot_Agent_Config": "x", "spot-agent-dryrun": "true", "spot-agent-notice": "0s", ConfigAttribute: "handlers: {name: a, command: [x, '{attr:shard}']}"}).Load(save(t, fleetImage))
	if must(t, err); len(c.Warnings) != 3 {
		t.Errorf("the warnings are %v", c.Warnings)
	}
	wantProblem(t, c.Warnings, "did you mean spot-agent-config?", "did you mean spot-agent-dry-run?", "lacks its $")
}

func TestAnAttributeInSingleQuotesIsNamed(t *testing.T) {
	for script, isWarned := range map[string]bool{
		`curl -d '{"n": ${attr:n}}' x`: true, `echo "it's ${attr:n}, isn't it"`: false, `su app -c 'x ${attr:n}'`: false,
		`echo 'a' ${attr:n} 'b'`: false, "# don't\necho ${attr:n} 'b'": false,
		"cat <<'E'\n${attr:n}\nE": true, "cat <<E\n${attr:n}\nE": false, "cat <<'E'\nx\nE\necho ${attr:n}": false, "bash <<'E'\necho ${attr:n}\nE": false,
	} {
		c, err := Parse("test", fmt.Appendf(nil, "handlers: {name: a, command: %q}", script))
		if must(t, err); len(c.Warnings) > 0 != isWarned {
			t.Errorf("%s: %v", script, c.Warnings)
		}
	}
}

func TestAValueThatAScriptWouldRunIsRefused(t *testing.T) {
	const subscript, command = "a[$(touch x)]", "a; touch x"
	for _, c := range []struct {
		script, value string
		isRefused     bool
	}{
		{"echo $(( ${attr:v} + 1 ))", subscript, true},
		{"n=${attr:v}; [[ $n -gt 1 ]]", subscript, true},
		{"echo ${list[${attr:v}]}", subscript, true},
		{"echo $(( ${attr:v} + 1 ))", "41", false},
		{"echo ${attr:v} $((1 + 1))", command, false},
		{"echo ${attr:v}", subscript, false},
		{`sh -ec "echo; echo ${attr:v}"`, command, true},
		{`sudo su app -c "echo ${attr:v}"`, command, true},
		{`ssh host leave "${attr:v}"`, command, true},
		{`eval x=${attr:v}`, command, true},
		{"bash <<E\necho ${attr:v}\nE", command, true},
		{`ssh host leave "${attr:v}"`, "node-7", false},
		{`sh -c 'echo ${attr:v}'`, command, false},
		{`sh -c 'echo "$1"' sh "${attr:v}"`, command, false},
		{`if true; then /usr/bin/ssh host "${attr:v}"; fi`, command, true},
		{`x=$(timeout 5 bash -o pipefail -c "echo ${attr:v}")`, command, true},
		{`./train.sh --desc "${attr:v}"; bash run.sh --metric "${attr:v}"; bash run.sh -c "${attr:v}"`, command, false},
		{`python3 main.py --mode eval --prompt "${attr:v}"`, command, false},
		{"./load.sh <<E\n${attr:v}\nE", command, false},
		{"# so; eval isn't optional\necho ${attr:v} 'x'", command, false},
		{`ssh host date; grep -c "${attr:v}" log`, command, false},
	} {
		_, err := onVM(values{"v": c.value}).Parse("test", fmt.Appendf(nil, "handlers: {name: a, command: [bash, -c, %q]}", c.script))
		if (err != nil) != c.isRefused {
			t.Errorf("%s with %s: %v", c.script, c.value, err)
		}
	}
}

func TestAnAttributeInAProgramsCodeIsAMistake(t *testing.T) {
	// CODE is an attribute that the program would run, and TEXT one that it gets as data.
	for _, line := range []string{
		"python3 -c CODE", "/opt/venv/bin/python3.12 -uc CODE TEXT", "python -W ignore -X dev -c CODE", "python3 -cCODE", "pypy3 -c CODE",
		"env A=TEXT timeout 5 python3 -c CODE", "uv run python -c CODE", "docker exec TEXT python3 -c CODE",
		"perl -e CODE", "perl -MJSON -lane CODE TEXT", "perl -I lib -e 1 -E CODE", "perl -i.bak -pe CODE", "ruby -r json -e CODE", "ruby -neCODE",
		"node -e CODE", "node -pe CODE", "nodejs --require x --eval=CODE", "bun --print CODE", "deno eval --ext=ts CODE",
		"php -d a=b -r CODE", "Rscript --vanilla -e CODE", "julia -t 4 -e CODE", "lua5.4 -e CODE", "awk -F : -v a=b CODE", "gawk -e CODE",
		"python3 -c 1 TEXT", "python3 -c 1 -c TEXT", "python3 run.py -c TEXT", "python3 -m run -c TEXT", "python3 -Wonce TEXT", "python3 -c",
		"perl -e 1 -- TEXT", "perl -Mfeature TEXT", "perl run.pl -e TEXT", "node run.js -e TEXT", "ruby -Ilib/core TEXT", "deno run TEXT",
		"awk -v a=TEXT 1 TEXT", "awk -f run.awk TEXT", "grep -e TEXT", "docker run --user node -e TEXT image",
		"systemd-run --user python3 -c CODE", "sudo nsenter -t 1 -m -u python3 -c CODE", "python3 -c $${attr:v}",
	} {
		fill := func(code, text string) string { return strings.NewReplacer("CODE", code, "TEXT", text).Replace(line) }
		list, _ := json.Marshal(strings.Fields(fill("f(${attr:v})", "${attr:v}")))
		script := fill(`"a = 1; f('${attr:v}')"`, `"${attr:v}"`)
		for _, command := range []string{string(list), strconv.Quote(script), strconv.Quote("# it's first\ncd /; x=\"$(" + script + ")\" | cat")} {
			wantCodeRefused(t, "command: "+command, strings.Contains(line, "CODE"))
		}
	}
	for script, isRefused := range map[string]bool{
		`python3 -c 'f("${attr:v}")'`:                        true,
		"python3 \\\n  -c \"\nimport a\nf(${attr:v})\"":      true,
		`sh -c 'python3 -c "f(${attr:v})"'`:                  true,
		"python3 - a <<E\nf(${attr:v})\nE":                   true,
		"cd /; node <<E\nf(${attr:v})\nE":                    true,
		`python3 2>/dev/null -c "f(${attr:v})"`:              true,
		`python3 <<< "f(${attr:v})"`:                         true,
		`python3 load.py <<< "${attr:v}" >"${attr:v}"`:       false,
		"python3 load.py <<E\n${attr:v}\nE":                  false,
		"python3 -c 'f()' <<E\n${attr:v}\nE":                 false,
		`python3 -c 'f()'; echo "${attr:v}"`:                 false,
		`V="${attr:v}" python3 -c 'f(os.environ["V"])'`:      false,
		"# not python3 -c ${attr:v}\n./run.py \"${attr:v}\"": false,
	} {
		wantCodeRefused(t, "command: "+strconv.Quote(script), isRefused)
	}
	const code = "[python3, -c, 'f(${attr:v})']"
	for _, keys := range []string{"until: {command: " + code + "}", "command: x, resume: " + code, "type: job, dir: /a, run: " + code, "type: job, dir: /a, run: x, on_exit: " + code} {
		wantCodeRefused(t, keys, true)
	}
}

// wantCodeRefused reads the handler offline, since the value does not matter.
func wantCodeRefused(t *testing.T, keys string, isRefused bool) {
	t.Helper()
	_, err := Offline.Parse("test", []byte("handlers: {name: a, "+keys+"}"))
	if (err != nil) != isRefused || isRefused && !strings.Contains(err.Error(), "pass it as an argument, or through `env`") {
		t.Errorf("%s: %v", keys, err)
	}
}

// The package starts the agent on its own config, before an image's is in place.
func TestACopyFromBeforeTheImagesConfigIsNoPlanForABadAttribute(t *testing.T) {
	t.Setenv("SPOT_AGENT_STATE_DIR", t.TempDir())
	path := save(t, values{"config.yaml": "handlers: {name: packaged, type: flush}"})
	keep(t, path)
	edit(t, path, fleetImage)
	c, err := onVM(values{ConfigAttribute: "{", DryRunAttribute: "true"}).LoadOrFallBack(path)
	if must(t, err); namesOf(c) != "main layer" || !c.Plan.DryRun {
		t.Errorf("it runs %s, and dry run is %t", namesOf(c), c.Plan.DryRun)
	}
	edit(t, path, values{"conf.d/z.yaml": "{"})
	if _, names := fallBack(t, path); names != "packaged" {
		t.Errorf("with a broken file it runs %s", names)
	}
}

func TestAHandlerThatMovesToABadAttributeStaysInThePlan(t *testing.T) {
	t.Setenv("SPOT_AGENT_STATE_DIR", t.TempDir())
	path := save(t, values{"config.yaml": "handlers: {name: moved, command: x}"})
	keep(t, path)
	edit(t, path, fleetImage)
	c, err := onVM(values{ConfigAttribute: "handlers: {name: moved, comand: x}"}).LoadOrFallBack(path)
	if must(t, err); namesOf(c) != "moved" {
		t.Errorf("it runs %s", namesOf(c))
	}
}

func uploadOf(url, value string) (string, error) {
	c, err := onVM(values{"v": value}).Parse("test", fmt.Appendf(nil, "handlers: {name: a, type: checkpoint, path: /data, upload: %q}", url))
	if err != nil {
		return "", err
	}
	at, err := c.Savers[0].Upload.Locate("a", event.Instance{Name: "vm", Zone: "zone"})
	return at.String(), err
}

func TestAttributesInAStoresURL(t *testing.T) {
	for _, c := range []struct{ url, value, want string }{
		{"gs://bucket/runs/${attr:v}", "a/b\n", "gs://bucket/runs/a/b"},
		{"gs://${attr:v}/runs", "bucket/team", "gs://bucket/team/runs"},
		{"${attr:v}/${SPOT_INSTANCE}", "GS://bucket/work/", "gs://bucket/work/vm"},
		{"file://${attr:v}/x", "/mnt/nfs", "file:///mnt/nfs/x"},
		{"gs://bucket/runs/${attr:v}", "../other", ""},
		{"gs://bucket/runs/${attr:v}", "/", ""},
		{"gs://bucket/runs/.${attr:v}", ".", ""},
		{"gs://bucket/runs/${attr:v}", "${SPOT_ZONE}", ""},
		{"gs://team-${attr:v}-runs/x", "other/", ""},
		{"gs://bucket/{attr:v}", "a", ""},
		{"${attr:v}/x", "https://example.com", ""},
	} {
		if got, err := uploadOf(c.url, c.value); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s with %q: got %q and %v, want %q", c.url, c.value, got, err, c.want)
		}
	}
}

func TestNoValueClimbsOutOfAPrefix(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	pieces := []string{".", "..", "/", "/", "a", "b", "%2e", "$", "{", "}", " ", "\n", "\\", "://", "é"}
	for range 2000 {
		value := ""
		for range 1 + random.IntN(5) {
			value += pieces[random.IntN(len(pieces))]
		}
		if got, err := uploadOf("file:///store/runs/${attr:v}", value); err == nil {
			accepted++
			if path := strings.TrimPrefix(got, "file://"); filepath.Clean(path) != path || !strings.HasPrefix(path, "/store/runs/") {
				t.Errorf("%q leads to %q", value, got)
			}
		}
	}
	if accepted < 200 {
		t.Errorf("only %d values were accepted", accepted)
	}
}

func TestTheHashIsAGroupsAndTheDigestAVMs(t *testing.T) {
	load := func(instance values) *Config {
		c, err := onVM(instance).Load(save(t, fleetImage))
		must(t, err)
		return c
	}
	const job = "handlers: {name: a, command: [x, '${attr:shard}']}"
	first, second, next := load(values{ConfigAttribute: job, "shard": "1"}), load(values{ConfigAttribute: "\uFEFF" + job + "\r\n", "shard": "2"}), load(values{ConfigAttribute: job + " # next", "shard": "1"})
	if first.Hash != second.Hash || first.Digest == second.Digest || first.Hash == next.Hash {
		t.Errorf("hashes %s %s %s, digests %s %s", first.Hash, second.Hash, next.Hash, first.Digest, second.Digest)
	}
	if !first.IsCurrent(gce.Attributes{Instance: values{ConfigAttribute: job, "ssh-keys": "new"}, Project: values{"shard": "1"}}) ||
		first.IsCurrent(gce.Attributes{Instance: values{ConfigAttribute: job, "shard": "2"}}) {
		t.Error("IsCurrent does not go by the attributes that the config uses")
	}
}

func TestWhatTurnsADryRunOn(t *testing.T) {
	for _, c := range []struct {
		main, instance, project string
		want                    bool
	}{
		{"metadata_config: true", "", "TRUE", true},
		{"metadata_config: true", "true\n", "false", true},
		{"metadata_config: true", "false", "true", false},
		{"metadata_config: true\ndry_run: true", "false", "", true},
		{"report_to: gs://${attr:bucket}", "true", "true", false},
	} {
		attributes := gce.Attributes{Instance: values{"bucket": "reports"}, Project: values{DryRunAttribute: c.project}}
		if c.instance != "" {
			attributes.Instance[DryRunAttribute] = c.instance
		}
		cfg, err := Given(attributes).Load(save(t, values{"config.yaml": c.main}))
		if must(t, err); cfg.Plan.DryRun != c.want {
			t.Errorf("%+v: got %t", c, cfg.Plan.DryRun)
		}
	}
}

func TestTheLastGoodPlanHasItsOwnVMsAttributes(t *testing.T) {
	t.Setenv("SPOT_AGENT_STATE_DIR", t.TempDir())
	path := save(t, fleetImage)
	good := values{ConfigAttribute: "handlers: {name: sim, type: checkpoint, path: /d, upload: 'gs://bucket/${attr:run}', restore: true}", "run": "7", "ssh-keys": "private"}
	c, err := onVM(good).Load(path)
	must(t, errors.Join(err, c.SaveAsLastGood(false)))
	if text, _ := os.ReadFile(lastGoodFile(os.Getenv("SPOT_AGENT_STATE_DIR"), path)); strings.Contains(string(text), "private") {
		t.Errorf("the copy has an attribute that the config does not use: %s", text)
	}
	for name, now := range map[string]Metadata{
		"no answer":            noAnswer,
		"a bad value":          onVM(values{ConfigAttribute: "{", DryRunAttribute: "true"}),
		"an attribute is gone": onVM(values{ConfigAttribute: good[ConfigAttribute]}),
	} {
		c, err := now.LoadOrFallBack(path)
		if must(t, err); c.Fallback.Plan != LastGood || c.Savers[0].Upload != "gs://bucket/7" || len(c.Fallback.MissedRestores) > 0 {
			t.Errorf("%s: %+v, with %s", name, c.Fallback, namesOf(c))
		}
		if c.Plan.DryRun != (name == "a bad value") || c.LacksAttributes != (name == "no answer") {
			t.Errorf("%s: dry run %t, lacks attributes %t", name, c.Plan.DryRun, c.LacksAttributes)
		}
		wantProblem(t, c.Fallback.Problems, "attribute spot-agent-config")
	}
	c, err = Given(gce.Attributes{Instance: values{ConfigAttribute: "{"}, VM: event.Instance{Name: "from-its-image", ID: "2"}}).LoadOrFallBack(path)
	if must(t, err); c.Fallback.Plan != Partial || namesOf(c) != "main layer" {
		t.Errorf("another VM runs %s: %s", c.Fallback.Plan, namesOf(c))
	}
}

func TestWithNoCopyAMissingAttributeCostsOnlyItsHandler(t *testing.T) {
	t.Setenv("SPOT_AGENT_STATE_DIR", t.TempDir())
	path := save(t, values{"config.yaml": "report_to: ${attr:reports}\nhandlers:\n- {name: a, command: x}\n- {name: b, type: checkpoint, path: /d, upload: 'gs://bucket/${attr:run}'}"})
	c, err := onVM(nil).LoadOrFallBack(path)
	if must(t, err); c.Fallback.Plan != Partial || namesOf(c) != "a b" {
		t.Fatalf("%+v: %s", c.Fallback, namesOf(c))
	}
	_, err = c.Savers[0].Upload.Locate("b", thisVM)
	wantProblem(t, err, "${attr:run} had no value")

	c, err = noAnswer.LoadOrFallBack(save(t, fleetImage))
	if must(t, err); len(c.Fallback.MissedRestores) == 0 {
		t.Error("an attribute that was never read may ask for a restore")
	}
}

func TestACopyWithAttributesOpens(t *testing.T) {
	dir, path := t.TempDir(), "/etc/spot-agent/config.yaml"
	golden, err := os.ReadFile("testdata/last-good-v1-attributes.json")
	must(t, errors.Join(err, os.Mkdir(filepath.Join(dir, "config"), 0o700), os.WriteFile(lastGoodFile(dir, path), golden, 0o600)))
	c, err := loadLastGood(dir, path)
	if must(t, err); c.Savers[0].Upload != "gs://bucket/7" || c.attributes.VM.Name != "vm-1" {
		t.Errorf("it uploads to %s, on %+v", c.Savers[0].Upload, c.attributes.VM)
	}
}
