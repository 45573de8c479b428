package gce

import (
	"testing"
	"testing/fstest"
	"time"
)

func TestMaintenanceWarning(t *testing.T) {
	device := func(vendor, class string) fstest.MapFS {
		return fstest.MapFS{"0000:00:04.0/vendor": {Data: []byte(vendor + "\n")}, "0000:00:04.0/class": {Data: []byte(class + "\n")}}
	}
	gpu, virtualDisplay := device("0x10de", "0x030200"), device("0x1ae0", "0x030000")
	for _, c := range []struct {
		machineType string
		devices     fstest.MapFS
		onVM, inPod time.Duration
	}{
		{"c2d-standard-4", nil, time.Minute, time.Minute},
		{"g1-small", nil, time.Minute, time.Minute},
		{"n1-standard-4", virtualDisplay, time.Minute, time.Minute},
		{"", nil, time.Minute, time.Minute},
		{"n1-standard-4", gpu, time.Hour, time.Hour},
		{"custom-4-16384", gpu, time.Hour, time.Hour},
		{"g2-standard-4", nil, time.Hour, time.Hour},
		{"a2-highgpu-1g", nil, time.Hour, time.Hour},
		{"a4x-highgpu-4g", nil, time.Hour, 5 * time.Minute},
		{"", gpu, time.Hour, 5 * time.Minute},
	} {
		machine := Machine{Devices: c.devices}
		if c.machineType != "" {
			machine.Type = "projects/1/machineTypes/" + c.machineType
		}
		onVM := machine.MaintenanceWarning()
		machine.InPod = true
		if inPod := machine.MaintenanceWarning(); onVM != c.onVM || inPod != c.inPod {
			t.Errorf("%q with %d files: %s on a VM and %s in a pod, want %s and %s", c.machineType, len(c.devices), onVM, inPod, c.onVM, c.inPod)
		}
	}
}
