package handlers

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	stepVariable = "SPOT_STEP"
	// identityWait is how long into a turn the VM's name may still arrive: an agent
	// that starts in an event asks for the name and the notice at once.
	identityWait = time.Second
)

var (
	// variableNames lists what a command gets and what ${…} can name.
	variableNames = []string{
		"SPOT_EVENT_ID", "SPOT_REASON", "SPOT_HANDLER", "SPOT_DEADLINE", "SPOT_SECONDS_LEFT",
		"SPOT_INSTANCE", "SPOT_ZONE", "SPOT_SUMMARY", "SPOT_REHEARSAL",
	}
	// environmentOnly lists what some commands get, and ${…} cannot name.
	environmentOnly = []string{stepVariable, "SPOT_UNITS"}
)

// mayBeEmpty is true of the variables whose empty value means something.
func mayBeEmpty(name string) bool { return name == "SPOT_SUMMARY" || name == "SPOT_REHEARSAL" }

// variable returns a value that something depends on, or an error if it is missing.
func (t *Turn) variable(name string) (string, error) {
	for {
		if value := t.value(name); value != "" || mayBeEmpty(name) {
			return value, nil
		}
		if t.Identify == nil || time.Since(t.Started) >= identityWait {
			return "", fmt.Errorf("%s has no value: the metadata server has not given it", name)
		}
		time.Sleep(cheapPoll)
	}
}

func (t *Turn) value(name string) string {
	instance := t.Instance
	if t.Identify != nil {
		instance = t.Identify()
	}
	switch name {
	case "SPOT_EVENT_ID":
		return t.EventID
	case "SPOT_REASON":
		return string(t.Reason)
	case "SPOT_HANDLER":
		return t.Handler
	case "SPOT_DEADLINE":
		return t.Deadline().UTC().Format("2006-01-02T15:04:05.000Z07:00")
	case "SPOT_SECONDS_LEFT":
		return strconv.Itoa(int(max(0, time.Until(t.Deadline())/time.Second)))
	case "SPOT_INSTANCE":
		return cmp.Or(t.Instance.Name, instance.Name)
	case "SPOT_ZONE":
		return cmp.Or(t.Instance.Zone, instance.Zone)
	case "SPOT_SUMMARY":
		return t.Summary
	case "SPOT_REHEARSAL":
		if t.Rehearsal {
			return "1"
		}
	}
	return ""
}

// environment leaves out what has no value, so that `set -u` and os.environ notice.
func (t *Turn) environment() []string {
	variables := make([]string, 0, len(variableNames))
	for _, name := range variableNames {
		if value := t.value(name); value != "" || name == "SPOT_SUMMARY" {
			variables = append(variables, name+"="+strings.ReplaceAll(value, "\x00", ""))
		}
	}
	return append(variables, t.Variables...)
}
