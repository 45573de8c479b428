package ignore

import (
	"errors"
	"fmt"
	"strings"
)

// namedClasses holds the first and last byte of each range of [:name:], which the library lacks.
var namedClasses = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
	"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "  \t\n\r\r", "upper": "AZ", "xdigit": "09AFaf",
}

// appendClass translates what follows a [, up to its ], into ranges with every byte escaped.
func appendClass(out []byte, glob string) (_ []byte, rest string, err error) {
	out = append(out, '[')
	if strings.HasPrefix(glob, "!") || strings.HasPrefix(glob, "^") {
		out, glob = append(out, '!'), glob[1:]
	}
	for first := true; glob != ""; first = false {
		if glob[0] == ']' && !first {
			return append(out, ']'), glob[1:], nil
		}
		if name, rest, isNamed := cutNamedClass(glob); isNamed {
			ranges, known := namedClasses[name]
			if !known {
				return nil, "", fmt.Errorf("has the unknown class %q: use one such as [:digit:]", name)
			}
			for ; ranges != ""; ranges = ranges[2:] {
				out = append(out, '\\', ranges[0], '-', '\\', ranges[1])
			}
			glob = rest
			continue
		}
		var low, high byte
		low, glob = cutByte(glob)
		if high = low; len(glob) > 1 && glob[0] == '-' && glob[1] != ']' {
			high, glob = cutByte(glob[1:])
		}
		out = append(out, '\\', low, '-', '\\', high)
	}
	return nil, "", errors.New(`has a [ with no ]: write \[ for one in a name`)
}

func cutNamedClass(glob string) (name, rest string, found bool) {
	inner, opened := strings.CutPrefix(glob, "[:")
	inner, rest, closed := strings.Cut(inner, "]")
	name, found = strings.CutSuffix(inner, ":")
	return name, rest, opened && closed && found
}

func cutByte(glob string) (byte, string) {
	if glob[0] == '\\' && len(glob) > 1 {
		return glob[1], glob[2:]
	}
	return glob[0], glob[1:]
}
