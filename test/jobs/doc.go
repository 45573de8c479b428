// Package jobs tests `type: job` with the real binary, on VMs that are folders of this machine. The
// tests with the tag criu freeze real programs. test/vm has those that need systemd or a power cut.
package jobs
