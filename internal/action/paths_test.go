package action_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"spot-agent/event"
	"spot-agent/handlers/finding"
	"spot-agent/internal/config/strictyaml"
	"spot-agent/internal/plugin"
)

// diagnoses checks that doctor says text of a handler with these keys.
func (r *trial) diagnoses(keys string, status finding.Status, text string) {
	r.Helper()
	d := &strictyaml.Decoder{Dir: r.dir}
	spec := new(plugin.Loader).Decode(d, d.Parse("trial.yaml", []byte("{name: h, "+strings.ReplaceAll(keys, "$DIR", r.dir)+"}")))
	findings := spec.Diagnose(r.Context(), plugin.Host{})
	if !slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Status == status && strings.Contains(f.Message, text) }) {
		r.Errorf("no %s with %q in %+v", status, text, findings)
	}
}

// withUsersLink makes home/link, which is a user's and leads to root's folder vault.
// That holds a file, a program and a server's socket.
func (r *trial) withUsersLink(vaultMode os.FileMode) {
	const nobody = 65534
	r.needsRoot()
	r.write("vault/file", "only-for-root")
	r.must(exec.Command("cp", "/bin/sh", r.path("vault/program")).Run()) // a fork could keep a file of ours open for writing
	socket, err := net.Listen("unix", r.path("vault/socket"))
	r.must(err)
	r.Cleanup(func() { _ = socket.Close() })
	go func() { _ = http.Serve(socket, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
	r.must(os.Chmod(r.path("vault/socket"), 0o666))
	r.must(os.Chmod(r.path("vault"), vaultMode))
	r.must(os.Mkdir(r.path("home"), 0o755))
	r.must(os.Symlink("../vault", r.path("home/link")))
	r.must(os.Lchown(r.path("home/link"), nobody, nobody))
	r.must(os.Chown(r.path("home"), nobody, nobody))
}

func TestAUsersLinkReachesOnlyWhatTheUserCan(t *testing.T) {
	const refusal = "could have pointed it at"
	for name, keys := range map[string]string{
		"secret":        `user: nobody, env: {T: '${file:$DIR/home/link/file}'}, command: 'test $T'`,
		"dir":           `user: nobody, dir: home/link, command: [test, -e, file]`,
		"program":       `command: [$DIR/home/link/program]`,
		"socket":        `http: {socket: home/link/socket, url: /}`,
		"until.gone":    `until: {gone: home/link/absent}`,
		"until.file":    `command: 'echo new >$DIR/vault/file', until: {file: home/link/file}`,
		"until.pattern": `command: 'echo new >$DIR/vault/file', until: {file: 'home/*/fil?'}`,
	} {
		t.Run(name+" within reach", func(t *testing.T) {
			r := newTrial(t)
			r.withUsersLink(0o755)
			r.start(keys)
			r.ends(event.OK, "")
		})
		t.Run(name+" beyond it", func(t *testing.T) {
			r := newTrial(t)
			r.withUsersLink(0o700)
			r.diagnoses(keys, finding.Fail, refusal)
			if r.start(keys); strings.HasPrefix(name, "until") {
				r.stillWaits(refusal)
			} else {
				r.ends(event.Failed, refusal)
			}
		})
	}
}

func TestALinkUnderUntilFileToRootsFileIsNoEvidence(t *testing.T) {
	r := newTrial(t)
	r.withUsersLink(0o755)
	r.must(os.Chmod(r.path("vault/file"), 0o600))
	r.must(os.Symlink("../vault/file", r.path("home/model")))
	r.start(`command: 'echo new >$DIR/vault/file', until: {file: home}`)
	r.stillWaits("could have pointed it at")
}

func TestDoctorWarnsOfAUsersProgramThatRunsAsRoot(t *testing.T) {
	r := newTrial(t)
	r.withUsersLink(0o755)
	r.diagnoses(`command: [$DIR/home/link/program]`, finding.Warn, "runs as root")
	r.diagnoses(`command: [$DIR/home/link/program], user: nobody`, finding.Pass, "program exists")
}

func TestASecretThatACommandPrintsIsRedacted(t *testing.T) {
	const env = `env: {TOKEN: '${file:$DIR/token}'}, `
	for name, secret := range map[string]string{"plain": "kq7Zw9", "quoted": `kq7'Z "w9$ \xJ`, "lines": "kq7Z\n\tw9é\nxJ"} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t)
			r.needs("bash")
			r.write("token", secret)
			r.start(env + `command: [bash, -xc, 'declare -p TOKEN; printf "%q\n" "$TOKEN"; echo $TOKEN; LC_ALL=C; echo "$TOKEN"; sh -xc '': "$TOKEN"''; false "$TOKEN"']`)
			shown := fmt.Sprint(r.ends(event.Failed, "exit status 1"))
			for _, entry := range r.log.AllEntries() {
				shown += fmt.Sprintln(entry.Data["line"])
			}
			if strings.Contains(shown, "kq7") || strings.Contains(shown, "w9") || strings.Contains(shown, "xJ") || !strings.Contains(shown, "+ false") {
				t.Errorf("it showed %s", shown)
			}
		})
	}
}

func TestUntilOutputSeesASecretButDoesNotShowIt(t *testing.T) {
	r := newTrial(t)
	r.write("token", "the-requests-token")
	url := r.serve(func(http.ResponseWriter, *http.Request) {})
	r.start(`dir: ., http: {url: '` + url + `', headers: {A: '${file:$DIR/token}'}}, until: {command: 'cat token; cat done 2>&- || :', output: 'requests-token!'}`)
	r.stillWaits(`printed "[redacted]"`)
	r.write("done", "!")
	r.ends(event.OK, "")
}
