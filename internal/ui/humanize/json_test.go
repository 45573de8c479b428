package humanize

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
)

func encode(t *testing.T, text string) string {
	var out strings.Builder
	if err := json.NewEncoder(SafeJSON(&out)).Encode(text); err != nil {
		t.Fatal(err)
	}
	return strings.TrimSuffix(out.String(), "\n")
}

func TestSafeJSONEscapesOnlyWhatIsNotPrintable(t *testing.T) {
	if got, want := encode(t, "é 日本\x7f\u009b\u202e\u2066\U000e0001"), `"é 日本\u007f\u009b\u202e\u2066\udb40\udc01"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestSafeJSONKeepsTheMeaning(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var runes []rune
		for range 8 {
			runes = append(runes, '\\', random.Int32N(1<<random.IntN(21)+1))
		}
		text, decoded := string(runes), ""
		encoded := encode(t, text)
		if err := json.Unmarshal([]byte(encoded), &decoded); err != nil || decoded != text {
			t.Fatalf("%q came back as %q: %v", text, decoded, err)
		}
		if strings.ContainsFunc(encoded, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			t.Fatalf("%q is not printable", encoded)
		}
	}
}
