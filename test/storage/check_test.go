package storage

import (
	"strings"
	"testing"

	"spot-agent/internal/config"
)

func TestWhatCheckRefuses(t *testing.T) {
	t.Setenv("SPOT_AGENT_STATE_DIR", "")
	const (
		sent    = "path: /data, upload: gs://bucket/run"
		signals = "signal: USR1, process: {name: job}"
		second  = "}\n- {name: other, type: checkpoint, "
	)
	for keys, want := range map[string]string{
		sent: "",
		sent + ", restore: yes, keep: 1, every: 600":               "",
		sent + ", " + signals + ", until: {file: /f}, every: 10m":  "",
		sent + ", " + signals + ", until: {exit: true}":            "",
		sent + ", stop: {unit: job}":                               "",
		"command: save, every: 10m":                                "",
		"path: /data, upload: ' GS://bucket/${SPOT_INSTANCE}/ '":   "",
		sent + second + "path: /more, upload: gs://bucket/run/sub": "",

		"path: /data, upload: 'file:///mnt/disk/run'":                    "",
		"path: /data, upload: 'file:///data/store', exclude: [/store]":   "",
		sent + ", export: {to: 'file:///mnt/results', files: ['*.csv']}": "",

		"path: /data, upload: 'file:///data/store'":              "path holds this store",
		"path: /data, exclude: ['*.log']":                        "it needs an `upload`",
		"path: /data, export: {to: gs://bucket/out, files: [a]}": "it needs an `upload`",
		sent + ", export: {to: gs://bucket/out}":                 "needs `to` and `files`",
		sent + ", export: {to: 'file:///data/out', files: [a]}":  "path holds this folder",

		sent + second + "path: /b, upload: 'file:///data/store'":                                        `store is in the path of handler "job"`,
		sent + second + "path: /b, upload: gs://bucket/b, export: {to: 'file:///data/out', files: [a]}": `folder is in the path of handler "job"`,
		"path: /b, upload: 'file:///data/store'" + second + sent:                                        `holds the store of handler "job"`,
		"path: /b, upload: gs://bucket/b, export: {to: 'file:///data/out', files: [a]}" + second + sent: `holds the export of handler "job"`,
		sent + ", exclude: [/store]" + second + "path: /b, upload: 'file:///data/store'":                "",
		"path: /b, upload: 'file:///data/store'" + second + sent + ", exclude: [/store]":                "",
		"path: /b, upload: 'file:///data/store'" + second + "path: /data":                               "",

		sent + ", exclude: [/data/cache]":                                "so write /cache",
		sent + ", exclude: [data/cache]":                                 "",
		sent + ", exclude: '*.{log,tmp}'":                                "which .gitignore lacks",
		sent + ", export: {to: gs://bucket/out, files: [/data/a/*.csv]}": "so write /a/*.csv",
		sent + ", restore: true, exclude: [/b]" + second + "path: /data/b, upload: gs://bucket/b, restore: true": "",

		sent + ", stop: {unit: job}, every: 10m":                       "",
		"path: /data, signal: TERM, process: {name: job}, every: 10m":  "",
		"signal: TERM, process: {name: job}, every: 10m":               "because of SIGTERM: give a `path`",
		sent + ", " + signals + ", every: 10m, watch: /data/*/done":    "",
		sent + ", WATCH: '/data/step-*', exclude: ['step-?', '*.log']": "",
		sent + ", watch: /data/*, exclude: ['*', '!*.pt']":             "",
		"path: /data/model, watch: /data/model":                        "",
		"path: data, watch: ./data/*.pt":                               "",
		"watch: /data/*.pt":                                            "`watch` needs a `path`",
		sent + ", watch: '*.pt'":                                       "A relative pattern starts at the config's folder",
		sent + ", watch: /data2/*.pt":                                  "matches nothing inside path /data",
		sent + ", watch: /data/**/done":                                "** is not supported",
		sent + ", watch: '/data/[/done'":                               "not a valid pattern",
		sent + ", watch: [/data/a, /data/b]":                           "watch",
		sent + ", watch: ''":                                           "watch",
		sent + ", watch: /data/step-*/done, exclude: [done]":           "`exclude` leaves out what `watch` matches",
		sent + ", watch: /data/step-*/done, exclude: ['/step-*/']":     "`exclude` leaves out what `watch` matches",

		sent + ", " + signals:                                "`upload` after a signal needs evidence",
		"command: save, upload: gs://bucket":                 "`upload` needs a `path`",
		"path: /data, restore: true":                         "`restore` needs an `upload`",
		"path: /data, keep: 2":                               "it needs an `upload`",
		sent + ", keep: 0":                                   "from 1 to 100, not 0",
		sent + ", keep: 101":                                 "from 1 to 100, not 101",
		sent + ", every: 0":                                  "no interval",
		signals + ", every: 10m":                             "`every` needs evidence",
		signals + ", until: {exit: true}, every: 10m":        "because of `until: {exit: true}`",
		"stop: {unit: job}, every: 10m":                      "because of `stop`",
		"path: /data, upload: s3://bucket/run":               "expected gs://BUCKET/PREFIX",
		"path: /data, upload: bucket/run":                    "expected gs://BUCKET/PREFIX",
		"path: /data, upload: ''":                            "expected gs://BUCKET/PREFIX",
		"path: /data, upload: gs://Bucket/run":               "not a bucket name",
		"path: /data, upload: gs://bucket/a/../b":            `"." or ".."`,
		"path: /data, upload: gs://bkt/$SPOT_INSTANCE":       "write a variable in full",
		"path: /d, upload: 'gs://bkt/${SPOT_EVENT_ID}'":      "could not find ${SPOT_EVENT_ID} again",
		"path: /var/lib, upload: gs://bucket/run":            "path holds state_dir",
		sent + second + "path: /b, upload: gs://bucket/run/": `"job" uploads there too`,
		sent + ", restore: true" + second + "path: /data/b, upload: gs://bucket/b, restore: true": "one restore would undo the other",
	} {
		_, err := config.Parse("spot.yaml", []byte("handlers:\n- {name: job, type: checkpoint, "+keys+"}"))
		if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "spot.yaml:")) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}

func TestCheckShowsTheUploadAndNeedsNoNetwork(t *testing.T) {
	v := newVM(t, startUnused(t), restoring+", every: 10m, signal: TERM, process: {name: job}, until: {file: /f}")
	check := v.Run(0, "check")
	expectText(t, check.Stdout.String(), "upload it to gs://checkpoints/run; also every 10m")
	expectText(t, check.Stderr.String(), "SIGTERM ends most programs")
}
