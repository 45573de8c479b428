package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"spot-agent/event"
	"spot-agent/internal/config/strictyaml"
)

// meaning is all that a config makes the agent do.
func meaning(c *Config) string {
	text := fmt.Sprintf("%+v\n", c.Settings)
	for _, reason := range event.Reasons {
		for _, slot := range c.Plan.Schedule(reason) {
			text += fmt.Sprintln(slot.Name, slot.Type, slot.Runs, slot.WaitsFor, slot.Least, slot.Most, slot.Optional, slot.Description)
		}
	}
	return text
}

const clean = `notice: 120s
listen: 127.0.0.1:9740
handlers:
  - name: web
    type: drain
    delay: 5s
    signal: SIGQUIT
    process: {name: nginx}
    until: {exit: true, connections: 80}
    when: [preemption]
  - name: disks
    type: flush
    after: [web]
    paths: [/data]
    timeout: 90s
`

func inUTF16(text string) string {
	data := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune(text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func TestAConfigAsPeopleSaveItReadsAsACleanOne(t *testing.T) {
	want, err := Parse("c.yaml", []byte(clean))
	if err != nil {
		t.Fatal(err)
	}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"CRLF":              with("\n", "\r\n"),
		"byte-order mark":   "\uFEFF" + clean,
		"UTF-16":            inUTF16(with("\n", "\r\n")),
		"document markers":  "\uFEFF---\n" + clean + "...\n",
		"a trailing marker": clean + "---\n# nothing\n",
		"quoted values":     with("120s", `"120"`, "80", `'80'`, "true", `"true"`, "5s", `" 5 "`),
		"other durations":   with("120s", "2m", "90s", "1m 30S", "5s", "5.0"),
		"other letter case": with("drain", "Drain", "SIGQUIT", "quit", "true", "YES", "preemption", "PREEMPTION", "[web]", "[Web]", "delay", "Delay"),
		"single values":     with("[preemption]", "preemption", "[web]", "web", "[/data]", "/data/"),
		"a bare port":       with("127.0.0.1:9740", "9740"),
		"a signal's number": with("SIGQUIT", "3"),
		"a merge":           with("type: flush", "<<: {type: flush, timeout: 1s}"),
	} {
		if got, err := Parse("c.yaml", []byte(text)); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if meaning(got) != meaning(want) {
			t.Errorf("%s: got\n%swant\n%s", name, meaning(got), meaning(want))
		}
	}
}

func TestEachMistakeHasItsLineAndCause(t *testing.T) {
	handler := func(keys string) string {
		return "handlers:\n  - name: a\n    " + strings.ReplaceAll(keys, "; ", "\n    ")
	}
	for text, want := range map[string]string{
		"budgte: 30s":                              `1: unknown key "budgte": did you mean "budget"?`,
		"budget: 30s\nBudget: 20s":                 `2: key "Budget" is repeated: it is also on line 1`,
		"listen:\u00a09\n\nhandlers:":              "1: this line has a non-breaking space",
		handler("type: ｆｌｕｓｈ"):                     `3: handler "a": type: unknown value "ｆｌｕｓｈ": expected one of`,
		"budget:":                                  "1: budget has no value",
		"budget: 1,5":                              `1: budget: "1,5" is not a duration`,
		"budget: 1 30s":                            "1: budget: \"1 30s\" is not a duration",
		"budget: -3":                               "1: budget: \"-3\" is negative",
		"\nos_reserve: 30s":                        "2: os_reserve 30s leaves the handlers nothing",
		"notice: 120m":                             "1: notice 2h0m0s is longer",
		"listen: host:http":                        "1: listen: ",
		"state_dir: ~/state":                       "1: state_dir: ~ and variables are not expanded",
		"budget: 9\n---\nnotice: 0":                "2: a second YAML document",
		"handlers:\n\t- name: a":                   "2: this line is indented with a tab",
		"```yaml\nbudget: 30s\n```":                "1: a Markdown code fence",
		"budget: 30s\n# caf\xe9\n":                 " not valid YAML: incomplete UTF-8 octet sequence: save the file as UTF-8",
		"- name: a":                                "1: a list of handlers goes under the key `handlers:`",
		"handlers:\n  - command: x":                "2: handler: it has no `name`",
		handler("comand: x"):                       `3: handler "a": unknown key "comand": did you mean "command"?`,
		handler("type: checkpoint\n    wacth: /x"): `4: handler "a": unknown key "wacth": did you mean "watch"?`,
		handler("until: {fiel: /x}"):               `3: handler "a": unknown key "fiel": did you mean "file"?`,
		handler("type: checkpiont"):                `3: handler "a": type: unknown value "checkpiont": did you mean "checkpoint"?`,
		handler("delay: 5"):                        `3: handler "a": unknown key "delay": it needs ` + "`type: drain`",
		handler("type: hook"):                      `2: handler "a": it does nothing`,
		handler("signal: TERM"):                    "3: handler \"a\": `signal` needs a `process`",
		handler("signal: SIGUSER1"):                `3: handler "a": signal: unknown signal "SIGUSER1": did you mean "SIGUSR1"?`,
		handler("command: []"):                     `3: handler "a": the command is empty`,
		handler("command: echo a: b"):              "3: not valid YAML",
		handler("http: example.com"):               `3: handler "a": the url must be whole`,

		handler("until:;   command: ! test -e busy"):               `4: handler "a": command: YAML reads a leading ! as a tag`,
		inUTF16(handler("command: [é, ! x]")):                      `3: handler "a": an argument: YAML reads a leading ! as a tag`,
		handler("command: ['curl -u me:s3cret']"):                  `3: handler "a": a list has the program first`,
		handler("command: [ -e /run/busy ]"):                       `3: handler "a": a list has the program first`,
		handler("command: x; env: {TOKEN=s3cret}"):                 `4: handler "a": TOKEN=… has no value: put a colon`,
		handler("http: {url:http://x/s3cret}"):                     `3: handler "a": unknown key "url:…": did you mean "url"?`,
		handler("until: {gone: /x, count: 2}"):                     "3: handler \"a\": `count` needs a `file`",
		handler("http: http://x/${SPOT_REASN}"):                    `3: handler "a": http: unknown variable ${SPOT_REASN}: did you mean "SPOT_REASON"?`,
		handler("http: {url: http://x/${SPOT_ZONE}}"):              "3: inside {…} or […], a value with ${…} needs quotes",
		handler("command: x; exclude: *.log"):                      "4: a value that starts with * or ! needs quotes",
		handler("command: x; exclude: [a, *.log]"):                 "4: a value that starts with * or ! needs quotes",
		handler("command: x; exclude:;   - **/tmp"):                "5: a value that starts with * or ! needs quotes",
		handler("command: x; exclude: ['*.log', !a.log]; user: x"): "4: a value that starts with * or ! needs quotes",
		handler("command: x; exclude: *log"):                       "4: no anchor is named &log: if *log is a glob, put it in quotes",
		handler("command: x; http: http://x"):                      "2: handler \"a\": it has two asks, `command` and `http`",
		handler("http: http://x; user: bob"):                       "4: handler \"a\": `user` applies only to commands",
		handler("command: x; when: preempt"):                       `4: handler "a": when: unknown value "preempt": did you mean "preemption"?`,
		handler("command: x; after: a"):                            `4: handler "a": a cycle: a waits for a`,
		handler("command: x; needs: ab"):                           "4: handler \"a\": `needs` names no handler \"ab\": did you mean \"a\"?",
		handler("command: x; reserve: 26s"):                        `4: handler "a": reserves do not fit`,
		handler("command: x; reserve: 5; timeout: 4"):              `4: handler "a": reserve 5s is more than its timeout 4s`,
		handler("signal: 15; process: {match: '.*'}"):              `4: handler "a": match ".*" matches every process`,
		handler("signal: 15; process: {match: '('}"):               `4: handler "a": match: error parsing regexp`,
		handler("signal: 15; process: {name: x, match: y}"):        "4: handler \"a\": process has both `name` and `match`",
		handler("until: {exit: false}"):                            "3: handler \"a\": `until` waits for nothing",
		handler("until: {connections: 0}"):                         `3: handler "a": connections takes the local port`,
		handler("command: x") + "\n  - {name: A, command: y}":      `4: handler "A": the name is repeated: it is also used at c.yaml:2`,
	} {
		_, err := Parse("c.yaml", []byte(text))
		if problems, _ := errors.AsType[strictyaml.Problems](err); len(problems) != 1 || !strings.HasPrefix(err.Error(), "c.yaml:"+want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q\n got %v\nwant c.yaml:%s", text, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"":          "there are no handlers",
		"handlers:": "there are no handlers",
		"handlers: [{name: a, command: x}, {name: b, command: x, after: a}]": "give it a `reserve`",
		"handlers: {name: a, type: drain, delay: 25}":                        "its delay of 25s uses up",
		"notice: 120\nhandlers: {name: a, command: x, reserve: 60}":          "they shrink",
	} {
		if c, err := Parse("c.yaml", []byte(text)); err != nil || !strings.Contains(c.Warnings.Error(), want) {
			t.Errorf("%q: got %v, %v; want the warning %q", text, c, err, want)
		}
	}
}

// save writes files, and returns the path of the main one.
func save(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "config.yaml")
}

func TestConfDAddsHandlersInNameOrder(t *testing.T) {
	c, err := Load(save(t, map[string]string{
		"config.yaml":            "handlers: {name: main, command: x}",
		"conf.d/20-b.yml":        "handlers: {name: b, command: x, after: main}",
		"conf.d/10-a.YAML":       "handlers: {name: a, command: x}",
		"conf.d/a.yaml.dpkg-old": "broken",
		"conf.d/.#a.yaml":        "broken",
	}))
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, spec := range c.Plan.Specs() {
		names = append(names, spec.Name)
	}
	if got := strings.Join(names, " "); got != "main a b" {
		t.Errorf("handlers: %s", got)
	}
}

func TestAllMistakesOfAllFilesComeAtOnce(t *testing.T) {
	_, err := Load(save(t, map[string]string{
		"config.yaml":   "notise: 0\nhandlers:\n- {name: a, command: x, after: b}\n- {name: b, command: x, needs: a}\n- {name: c}",
		"conf.d/a.yaml": "budget: 9\nhandlers: {name: a, command: x}",
		"conf.d/b.yaml": "handlers:\n\t- x",
	}))
	problems, _ := errors.AsType[strictyaml.Problems](err)
	var places []string
	for _, p := range problems {
		places = append(places, filepath.Base(p.Position.String()))
	}
	if got := strings.Join(places, " "); got != "config.yaml:1 config.yaml:3 config.yaml:5 a.yaml:1 a.yaml:2 b.yaml:2" {
		t.Errorf("got %s:\n%v", got, err)
	}
}

func TestLimits(t *testing.T) {
	list := func(count int) (text string) {
		for i := range count {
			text += fmt.Sprintf("- {name: h%d, command: x}\n", i)
		}
		return "handlers:\n" + text
	}
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 25; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	comment := "#" + strings.Repeat("x", maxSize-1)
	for want, files := range map[string]map[string]string{
		"more than 256 handlers":     {"config.yaml": list(257)},
		"larger than 1 MiB":          {"config.yaml": comment, "conf.d/a.yaml": "\n"},
		"with its aliases expanded":  {"config.yaml": bomb},
		"an alias refers to itself":  {"config.yaml": "handlers: &a [*a]"},
		"nested more than 32 levels": {"config.yaml": strings.Repeat("[", 40) + strings.Repeat("]", 40)},
		"too many mistakes":          {"config.yaml": "handlers: {name: a, command: x, after: [" + strings.Repeat("b,", 50_000) + "]}"},
	} {
		if _, err := Load(save(t, files)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}
	for _, text := range []string{list(256), comment} {
		if _, err := Load(save(t, map[string]string{"config.yaml": text})); err != nil {
			t.Errorf("at the limit: %v", err)
		}
	}
}

func TestRootRefusesWhatAnyoneCanChange(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("needs root")
	}
	for _, name := range []string{".", "config.yaml", "conf.d", "conf.d/a.yaml"} {
		path := save(t, map[string]string{"config.yaml": "", "conf.d/a.yaml": ""})
		_ = os.Chmod(filepath.Join(filepath.Dir(path), name), 0o777)
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), "world-writable") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(clean))
	f.Add([]byte("handlers: [&a {name: a, http: {url: 'http://x/${SPOT_ZONE}', json: {a: [1, ~]}}}, {<<: *a, name: b, needs: a, resume: [x]}]"))
	f.Add([]byte("handlers: [{name: a, type: checkpoint, stop: {unit: a}, path: /a, until: {file: /a/*}}, x, []]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse("c.yaml", data)
		if err == nil {
			for _, slot := range c.Plan.Schedule(event.Preemption) {
				if slot.Most > c.Plan.Timing.Window(event.Preemption) || slot.Least < 0 || slot.Description == "" {
					t.Errorf("an impossible slot: %+v", slot)
				}
			}
			return
		}
		problems, _ := errors.AsType[strictyaml.Problems](err)
		for _, p := range problems {
			// The parser gives no line for bytes that are not text.
			if p.File != "c.yaml" || p.Line < 1 && !strings.Contains(p.Message, "UTF-8") || strings.ContainsAny(p.String(), "\n\x1b") {
				t.Errorf("a problem with no place, or not one clean line: %q", p)
			}
		}
	})
}
