package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestKubeconfigReachesOnlyWhatItsAuthorCould(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's files")
	}
	const (
		app    = 54321
		plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: ../plugin}"
	)
	for name, c := range map[string]struct {
		user string
		// change is given the kubeconfig, which is root's, in a folder of root's.
		change func(path string) error
		// Either token reaches the server, or the error holds refusal.
		token, refusal string
	}{
		"root's plugin":           {user: plugin, token: "from-plugin"},
		"root's token file":       {user: "tokenFile: ../secret", token: "secret"},
		"a user's inline token":   {user: "token: inline", change: giveTo(app), token: "inline"},
		"a user's readable token": {user: "tokenFile: ../public", change: giveTo(app), token: "public"},
		"a user's plugin":         {user: plugin, change: giveTo(app), refusal: "user 54321 could have written it"},
		"a plugin in a user's folder": {user: plugin, change: func(path string) error { return giveTo(app)(filepath.Dir(path)) },
			refusal: "user 54321 could have written it"},
		"a plugin that anyone can edit": {user: plugin, change: func(path string) error { return os.Chmod(path, 0o666) },
			refusal: "other users could have written it"},
		"a user names root's token": {user: "tokenFile: ../secret", change: giveTo(app), refusal: "cannot reach"},
		"a user names root's key":   {user: "client-certificate: ../public, client-key: ../secret", change: giveTo(app), refusal: "cannot reach"},
		"a user's link to root's kubeconfig": {user: "token: inline", refusal: "cannot reach", change: func(path string) error {
			return errors.Join(os.Rename(path, path+".real"), os.Symlink(path+".real", path), os.Lchown(path, app, app))
		}},
		"a pipe":      {refusal: "not a regular file", change: func(path string) error { return errors.Join(os.Remove(path), syscall.Mkfifo(path, 0o600)) }},
		"a huge file": {refusal: "larger than", change: func(path string) error { return os.Truncate(path, maxKubeconfigBytes+1) }},
	} {
		t.Run(name, func(t *testing.T) {
			tokens := make(chan string, 1)
			model := kubeconfigFor(t, func(_ http.ResponseWriter, r *http.Request) {
				tokens <- strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
			})
			dir := filepath.Dir(model)
			text, err := os.ReadFile(model)
			script := fmt.Sprintf(`#!/bin/sh
touch %q
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "from-plugin"}}'`, dir+"/ran")
			err = errors.Join(err, os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755), os.Chmod(dir+"/ca.crt", 0o644), os.Mkdir(dir+"/kube", 0o755),
				os.WriteFile(dir+"/secret", []byte("secret\n"), 0o600), os.WriteFile(dir+"/public", []byte("public\n"), 0o644),
				os.WriteFile(dir+"/plugin", []byte(script), 0o755))
			path := writeFile(t, dir+"/kube/config", strings.NewReplacer("tokenFile: token", c.user, "ca.crt", "../ca.crt").Replace(string(text)))
			if c.change != nil {
				err = cmp.Or(err, c.change(path))
			}
			if err != nil {
				t.Fatal(err)
			}

			api, err := connect(path)
			if err == nil {
				defer api.close()
				err = api.call(t.Context(), http.MethodGet, "/", nil, nil)
			}
			close(tokens)
			_, notRun := os.Stat(dir + "/ran")
			if token := <-tokens; token != c.token || (notRun == nil) != (c.token == "from-plugin") {
				t.Errorf("the server got the token %q, and the plugin ran: %v", token, notRun == nil)
			}
			if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("got %v; want %q", err, c.refusal)
			}
		})
	}
}

func giveTo(uid int) func(string) error {
	return func(path string) error { return os.Chown(path, uid, uid) }
}
