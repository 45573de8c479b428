package gce

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
	"time"
)

// The time from TERMINATE_ON_HOST_MAINTENANCE to the VM's end.
const (
	// LongMaintenanceWarning is that of a VM with a GPU.
	LongMaintenanceWarning = time.Hour
	// ShortMaintenanceWarning is all that any other VM can count on.
	ShortMaintenanceWarning = time.Minute
	// tieredMaintenanceWarning is the least of the 5 to 60 minutes that GKE gives
	// "depending on machine tier". Its pages do not say which series gets what.
	tieredMaintenanceWarning = 5 * time.Minute
)

// PCIDevices is where Linux lists them, also to a pod and with no driver loaded.
const PCIDevices = "/sys/bus/pci/devices"

// gpuSeries matches the accelerator-optimized series, such as a2, a4x and g2.
// g1 is a shared core.
var gpuSeries = regexp.MustCompile(`^[ag][2-9]`)

// Machine is what decides a VM's warning of host maintenance.
type Machine struct {
	// Type is the value of the key MachineType, or "" while that is unknown.
	Type string
	// Devices is the folder PCIDevices.
	Devices fs.FS
	// InPod says that no power button would make up for a warning taken too long.
	InPod bool
}

// MaintenanceWarning is the longest warning that the VM is certain to get.
func (m Machine) MaintenanceWarning() time.Duration {
	series, _, _ := strings.Cut(path.Base(m.Type), "-")
	// GPUs are attached to N1, whose custom types name no series.
	attachable := series == "n1" || series == "custom"
	gpu := gpuSeries.MatchString(series) || (attachable || m.Type == "") && m.hasGPU()
	switch {
	case !gpu:
		return ShortMaintenanceWarning
	case m.InPod && !attachable && series != "a2" && series != "g2":
		return tieredMaintenanceWarning
	}
	return LongMaintenanceWarning
}

func (m Machine) hasGPU() bool {
	const nvidia, displayController = "0x10de", "0x03"
	devices, _ := fs.ReadDir(m.Devices, ".")
	for _, device := range devices {
		vendor, _ := fs.ReadFile(m.Devices, device.Name()+"/vendor")
		class, _ := fs.ReadFile(m.Devices, device.Name()+"/class")
		if strings.HasPrefix(string(vendor), nvidia) && strings.HasPrefix(string(class), displayController) {
			return true
		}
	}
	return false
}
