//go:build vm

package vm

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"spot-agent/test/internal/harness"
)

// project plays a guide's gcloud commands. A VM is a guest, and Cloud Storage is
// fake-gcs-server on a disk that they pass on, so only one VM runs at a time.
type project struct {
	t       *testing.T
	bucket  string            // the disk's file
	images  map[string]string // disks by image family
	vms     map[string]*instance
	running *instance
	created int
	// stepAtNotice is how far train.py had come before the last preemption.
	stepAtNotice int
	files        map[string]string // those on the workstation
}

type instance struct {
	*Guest
	keys             map[string]string // its metadata, below instance/
	deletedIfPreempt bool
}

func newProject(t *testing.T) *project {
	g := installed.Start(t)
	g.Run(". /opt/test/guides-setup.sh; sync")
	p := &project{
		t: t, bucket: filepath.Join(t.TempDir(), "bucket.img"), images: map[string]string{"debian-12": g.Cut().path},
		vms: map[string]*instance{}, files: map[string]string{},
	}
	_, err := host("mke2fs", "-q", "-t", "ext4", p.bucket, "512M")
	harness.Must(t, err)
	return p
}

func (p *project) vm() *Guest {
	if p.running == nil {
		p.t.Fatal("no VM is running")
	}
	return p.running.Guest
}

func (p *project) gcloud(args []string) {
	flags := pflag.NewFlagSet("gcloud", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	values, fromFiles := flags.StringToString("metadata", nil, ""), flags.StringToString("metadata-from-file", nil, "")
	option := map[string]*string{}
	for _, name := range []string{"image-family", "instance-termination-action", "source-disk", "family", "keys"} {
		option[name] = flags.String(name, "", "")
	}
	harness.Must(p.t, flags.Parse(args))
	words := flags.Args()
	name := strings.TrimSuffix(words[len(words)-1], ":")
	vm := p.vms[name]
	setAttributes := func() {
		for key, value := range *values {
			vm.keys["attributes/"+key] = value
		}
		for key, file := range *fromFiles {
			vm.keys["attributes/"+key] = p.files[file]
		}
	}
	is := func(command string) bool { return strings.HasPrefix(strings.Join(words, " "), command+" ") }

	switch {
	case is("compute instances create") && vm == nil:
		p.created++
		vm = &instance{
			Guest:            &Guest{t: p.t, image: installed.image, dir: p.t.TempDir()},
			keys:             map[string]string{"name": name, "id": fmt.Sprint(p.created)},
			deletedIfPreempt: *option["instance-termination-action"] == "DELETE",
		}
		p.vms[name] = vm
		harness.Must(p.t, copyDisk(p.images[*option["image-family"]], vm.dir))
		setAttributes()
		p.boot(vm)
	case is("compute images create"):
		p.images[*option["family"]] = p.vms[*option["source-disk"]].Cut().path
	case is("storage buckets create"):
		p.vm().Run(fmt.Sprintf(`curl -fsS 127.0.0.1:4443/storage/v1/b -d '{"name": "%s"}'`, strings.TrimPrefix(name, "gs://")))
	case slices.ContainsFunc([]string{"storage buckets add-iam-policy-binding", "compute health-checks", "compute firewall-rules", "compute backend-services"}, is):
		// There is neither access control nor a load balancer.
	case vm == nil:
		p.t.Fatalf("there is no VM %q", name)
	case is("compute instances start"):
		p.boot(vm)
	case is("compute instances delete"):
		p.stop(vm)
		delete(p.vms, name)
	case vm != p.running:
		p.t.Fatalf("%s is not running", name)
	case is("compute scp"):
		vm.Run("cp /opt/test/" + filepath.Base(words[2]) + " /home/alice")
	case is("compute ssh"):
		vm.Run("runuser -u alice -- sh -c 'echo ~ >~/.cwd'")
	case is("compute instances add-metadata"):
		setAttributes()
		vm.Run(vm.metadataScript())
	case is("compute instances remove-metadata"):
		vm.keys["attributes/"+*option["keys"]] = ""
		vm.Run(vm.metadataScript())
	case is("compute instances stop"):
		p.stop(vm)
	case is("compute instances simulate-maintenance-event"):
		_, _ = fmt.Sscanf(vm.Run("journalctl -b -n 500 -o cat | grep '^step ' | tail -n 1"), "step %d", &p.stepAtNotice) // if it trains
		simulate(vm.Guest, "preempt")
		vm.Await("[ -e /run/spot-agent/notice.json ]") // the pages show the key before the button
		p.stop(vm)
		if vm.deletedIfPreempt {
			delete(p.vms, name)
		}
	default:
		p.t.Fatalf("the test cannot play gcloud %s", args)
	}
}

// metadataScript tells the guest's simulator of the VM's keys.
func (vm *instance) metadataScript() string {
	var script strings.Builder
	for key, value := range vm.keys {
		into := "curl -fsS -X PUT --data-binary @- 127.0.0.1:8169/simulate/keys/instance/" + key
		if key == "attributes/shutdown-script" {
			into = "cat >/opt/test/shutdown-script"
		}
		fmt.Fprintf(&script, "echo '%s' | base64 -d | %s\n", base64.StdEncoding.EncodeToString([]byte(value)), into)
	}
	return script.String()
}

func (p *project) boot(vm *instance) {
	if p.running != nil {
		p.t.Fatal("another VM has the bucket's disk")
	}
	script := filepath.Join(vm.dir, "metadata.sh")
	harness.Must(p.t, os.WriteFile(script, []byte(vm.metadataScript()), 0o644))
	for _, request := range []string{"rm /opt/test/metadata.sh", fmt.Sprintf(`write "%s" /opt/test/metadata.sh`, script)} {
		_, err := host("debugfs", "-w", "-R", request, filepath.Join(vm.dir, diskFile))
		harness.Must(p.t, err)
	}
	machine, err := powerOn(vm.image, vm.dir, nil, "-drive", "file="+p.bucket+",format=raw,if=virtio,cache=unsafe")
	harness.Must(p.t, err)
	p.t.Cleanup(machine.cut)
	vm.Guest = &Guest{t: p.t, image: vm.image, dir: vm.dir, machine: machine}
	p.running = vm
}

func (p *project) stop(vm *instance) {
	if vm == p.running {
		vm.Button()
		vm.Off()
		p.running = nil
	}
}
