package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"spot-agent/internal/config/strictyaml"
	"spot-agent/watcher/gce"
)

// attributeFlags are gcloud's --metadata and --metadata-from-file.
type attributeFlags struct{ values, files []string }

func addAttributeFlags(cmd *cobra.Command, purpose string) *attributeFlags {
	f := &attributeFlags{}
	cmd.Flags().StringArrayVar(&f.values, "metadata", nil, purpose+" the instance attribute `KEY=VALUE`; repeatable")
	cmd.Flags().StringArrayVar(&f.files, "metadata-from-file", nil, "as --metadata, but the value is read from a file: `KEY=FILE`")
	return f
}

// read returns the attributes that were given.
func (f *attributeFlags) read() (map[string]string, error) {
	attributes := map[string]string{}
	for i, pair := range append(f.values, f.files...) {
		key, value, isPair := strings.Cut(pair, "=")
		if _, isRepeated := attributes[key]; !isPair || key == "" || isRepeated {
			return nil, usageError{fmt.Errorf("%.80q: give each attribute once, as KEY=VALUE or KEY=FILE", key)}
		}
		if i >= len(f.values) {
			var err error
			if value, err = readAttributeFile(value); err != nil {
				return nil, usageError{err}
			}
		}
		if len(value) > gce.MaxValue {
			return nil, usageError{fmt.Errorf("attribute %s is larger than the 256 KiB that Compute Engine allows", key)}
		}
		attributes[key] = value
	}
	return attributes, nil
}

func readAttributeFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, 2*gce.MaxValue+4))
	return string(strictyaml.UTF8(data)), err
}
