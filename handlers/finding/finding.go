// Package finding is one line of doctor's answer.
package finding

import "fmt"

// Status says how much a finding matters.
type Status string

// The statuses. Only Fail means that the plan would not work.
const (
	Pass Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Finding is the result of one check.
type Finding struct {
	// Check is a short, stable name, such as "process".
	Check string `json:"check"`
	// Handler names the handler that it is about, if any. Doctor fills it in.
	Handler string `json:"handler,omitempty"`
	// Status is `ok`, `warn` or `fail`.
	Status Status `json:"status"`
	// Message says what was found, and Remedy what to do about it.
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

// Passed reports that all is well.
func Passed(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: Pass, Message: fmt.Sprintf(format, args...)}
}

// Warned reports a risk.
func Warned(check, message, remedy string) Finding {
	return Finding{Check: check, Status: Warn, Message: message, Remedy: remedy}
}

// Failed reports something that would stop the plan from working.
func Failed(check, message, remedy string) Finding {
	return Finding{Check: check, Status: Fail, Message: message, Remedy: remedy}
}

// Of is Failed if there is an error, and Passed with the message otherwise.
func Of(check string, err error, message, remedy string) Finding {
	if err != nil {
		return Failed(check, err.Error(), remedy)
	}
	return Passed(check, "%s", message)
}
