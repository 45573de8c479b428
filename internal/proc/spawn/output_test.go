package spawn

import (
	"math/rand/v2"
	"strings"
	"testing"

	"spot-agent/internal/ui/redact"
)

// Only secrets have capitals, so none may come out, wherever writes and limits cut.
func TestNoPartOfASecretComesOut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		secret := []byte("ABCD")
		for range random.IntN([]int{20, 3000}[random.IntN(2)]) {
			secret = append(secret, "EFGHIJKLMNOPQRSTUVWXYZ' \n"[random.IntN(25)])
		}
		printed := []string{string(secret), strings.ReplaceAll(string(secret), "'", `'\''`)}[random.IntN(2)]
		var shown strings.Builder
		output := &Output{Secrets: redact.New(string(secret)), Line: func(line string) { shown.WriteString(line) }}
		text := strings.Repeat("x", random.IntN(maxLine+50)) + printed + "y" + strings.Repeat("y", random.IntN(tailLength+50))
		for rest := []byte(text); len(rest) > 0; {
			n, _ := output.Write(rest[:1+random.IntN(len(rest))])
			rest = rest[n:]
		}
		output.endLine()
		if got := shown.String() + output.Tail(); got != strings.ToLower(got) || !strings.HasSuffix(got, "y") || len(output.Tail()) > tailLength {
			t.Fatalf("of %q it showed %q", secret, got)
		}
	}
}

func TestASecretThatIsCutShortIsRedacted(t *testing.T) {
	output := &Output{Secrets: redact.New("correct-horse")}
	_, _ = output.Write([]byte("a correction, and token=correct-ho"))
	if got := output.Tail(); got != "a correction, and token=[redacted]" {
		t.Errorf("got %q", got)
	}
}
