package notify

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"
)

// LogsToJournal reports whether standard error goes to journald.
func LogsToJournal() bool {
	is, err := journal.StderrIsJournalStream()
	return is && err == nil
}

var priorities = map[logrus.Level]journal.Priority{
	logrus.PanicLevel: journal.PriCrit, logrus.FatalLevel: journal.PriCrit, logrus.ErrorLevel: journal.PriErr,
	logrus.WarnLevel: journal.PriWarning, logrus.InfoLevel: journal.PriInfo,
	logrus.DebugLevel: journal.PriDebug, logrus.TraceLevel: journal.PriDebug,
}

// Journal returns a sink that sends each entry to journald, with its priority
// and with each field as a journal field. What journald refuses goes to otherwise.
func Journal(otherwise func(*logrus.Entry)) func(*logrus.Entry) {
	return func(entry *logrus.Entry) {
		if message, fields := forJournald(entry); journal.Send(message, priorities[entry.Level], fields) != nil {
			otherwise(entry)
		}
	}
}

// forJournald repeats the fields in the message, which is all that journalctl shows.
func forJournald(entry *logrus.Entry) (message string, fields map[string]string) {
	message, fields = entry.Message, map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(entry.Data)) {
		value := fmt.Sprint(entry.Data[key])
		fields[fieldName(key)] = value
		if quoted := strconv.Quote(value); value == "" || strings.Contains(value, " ") || len(quoted) != len(value)+2 {
			value = quoted
		}
		message += " " + key + "=" + value
	}
	fields["SYSLOG_IDENTIFIER"] = "spot-agent"
	return message, fields
}

// fieldName keeps to journald's alphabet, and off the names that it reserves.
func fieldName(key string) string {
	name := strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(key))
	if name == "" || name[0] < 'A' || name[0] > 'Z' || name == "MESSAGE" || name == "PRIORITY" {
		return "SPOT_" + name
	}
	return name
}
