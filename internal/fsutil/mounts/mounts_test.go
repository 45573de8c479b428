package mounts

import (
	"slices"
	"strings"
	"testing"

	"spot-agent/internal/testutil/mountns"
)

func TestACoveredMountIsNotVisible(t *testing.T) {
	mountns.Run(t, func(dir string) {
		mountns.Shell(t, dir, `on() { mkdir -p "$2"; mount -t tmpfs "$1" "$2"; }
			on under a; on in-under a/b; on deep-in-under a/b/c; on over a; on in-over a/b
			on early "d e/f"; on late "d e"; on beside "d ef"`)
		visible, err := Visible()
		var got []string
		for _, mount := range visible {
			if point, below := strings.CutPrefix(mount.MountPoint, dir+"/"); below {
				got = append(got, point+"="+mount.Source)
			}
		}
		if slices.Sort(got); err != nil || !slices.Equal(got, []string{"a/b=in-over", "a=over", "d e=late", "d ef=beside"}) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
